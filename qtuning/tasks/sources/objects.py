"""Tables that come as Python objects, and `datasets` folders. Neither pandas nor datasets is imported to tell them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.tasks.formats.columnar import BATCH_ROWS, arrow_sheet
from qtuning.tasks.sheet import Fault, Row, Sheet, Source, keyed_sheet
from qtuning.tasks.splits import choose_splits, extra_named

_NOT_A_DICT = Fault("it is not a dict", 'Give a row as {"text": ..., "label": ...}')


def open_object(table: Any, name: str | None = None) -> Source:
    """`table` may also be a mapping of splits to tables, such as a `DatasetDict`."""
    kind = type(table).__name__
    name = name or f"the {kind}"
    if not isinstance(table, Mapping):
        return Source(name, f"python:{kind}", {"train": [_sheet(name, table)]})
    pools = [key for key in table if extra_named(str(key)) == "unlabelled"]
    extras = {"unlabelled": [_sheet(f"{name} [{key}]", table[key]) for key in pools]} if pools else {}
    keys, notes = choose_splits(name, [str(key) for key in table if key not in pools])
    splits = {split: [_sheet(f"{name} [{key}]", table[key])] for split, key in keys.items()}
    return Source(name, f"python:{kind}", splits, notes=notes, extras=extras)


def open_saved(name: str, path: Path) -> Source:
    """A folder that `save_to_disk` wrote."""
    from datasets import load_from_disk

    try:
        return open_object(load_from_disk(str(path)), name)
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise DataError(f"{name} is not a whole `datasets` folder ({error}). Save it again.") from error


def _sheet(name: str, table: Any) -> Sheet:
    if isinstance(table, pa.Table):
        return arrow_sheet(name, table.schema, lambda: table.to_batches(BATCH_ROWS))
    if _is_instance(table, "datasets", "Dataset"):
        return arrow_sheet(name, table.features.arrow_schema, lambda: table.with_format("arrow").iter(BATCH_ROWS))
    if _is_instance(table, "pandas", "DataFrame"):
        if not table.columns.is_unique:
            raise DataError(f"{name} has two columns of one name. Rename one.")
        return keyed_sheet(name, lambda: _numbered(_frame_rows(table)), "row")
    if isinstance(table, Sequence) and not isinstance(table, str | bytes):
        return keyed_sheet(name, lambda: _numbered(iter(table)), "row")
    raise DataError(
        f"Cannot read rows from a {type(table).__name__}. "
        "Pass a path, a datasets.Dataset, an Arrow table, a pandas frame or a list of dicts."
    )


def _is_instance(value: Any, module: str, class_name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))


def _frame_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    for start in range(0, len(frame), BATCH_ROWS):
        part = frame.iloc[start : start + BATCH_ROWS].astype(object)
        yield from part.where(part.notna(), None).to_dict("records")


def _numbered(rows: Iterator[Any]) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        if isinstance(row, Mapping):  # tolist() makes Python values of NumPy's
            yield number, {str(key): item.tolist() if hasattr(item, "tolist") else item for key, item in row.items()}
        else:
            yield number, _NOT_A_DICT
