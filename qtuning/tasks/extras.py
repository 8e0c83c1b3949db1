"""Reads what a task may have besides labelled rows: its labels' names, and a pool of unlabelled texts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.columns import LABELS, ROW_IDS, TEXTS, choose_inputs, fold, options_for
from qtuning.tasks.doubts import refusing_spills
from qtuning.tasks.examples import plain_label, require_columns, without_empty_pair
from qtuning.tasks.fields import field_text
from qtuning.tasks.label_names import names_table
from qtuning.tasks.options import INPUTS, ReadOptions
from qtuning.tasks.sheet import Fault, Sheet, is_blank
from qtuning.tasks.sources.locations import open_source

_NAMES = LABELS | {"name", "names", "queue", "queues", "team", "teams", "department", "departments"}
_DESCRIPTIONS = {"description", "descriptions", "desc", "definition", "meaning"}


def read_names(source: Any, options: ReadOptions) -> pa.Table:
    """From a table of labels and descriptions, a name a line, a list of names, or a dict of descriptions."""
    if isinstance(source, Mapping):
        source = [{"label": label, "description": description} for label, description in source.items()]
    elif _are_strings(source):
        source = [{"label": label} for label in source]
    with open_source(source, ReadOptions(encoding=options.encoding)) as opened:
        if (names := names_in(opened.train[0])) is None:
            raise DataError(
                f"{opened.name} is not a list of labels. Give a name a line, or a table with a column `label` and "
                "perhaps `description`, in which no label comes twice."
            )
        return names


def names_in(sheet: Sheet) -> pa.Table | None:
    """None if the sheet is something else, such as labelled texts."""
    require_columns(sheet)
    columns = [column for column in sheet.columns if fold(column) not in ROW_IDS]
    described = next((column for column in columns if fold(column) in _DESCRIPTIONS), None)
    others = [column for column in columns if column != described]
    named = others if len(others) == 1 else [column for column in others if described and fold(column) in _NAMES]
    if len(named) != 1:
        return None
    # A list of names with no header has its first name where the header would be.
    has_header = described or not sheet.from_cells or fold(named[0]) in _NAMES | {"text"}
    found: dict[str, str] = {} if has_header else {plain_label(named[0]): ""}
    for number, row in islice(sheet.rows(), 2 * limits.LABELS):
        if isinstance(row, Fault):
            raise DataError(f"{sheet.name}, {sheet.unit} {number}: {row.cause}. {row.remedy}.")
        label, description = field_text(row.get(named[0]), "label"), field_text(row.get(described or ""), "description")
        if isinstance(label, Fault) or isinstance(description, Fault):
            return None
        if label.strip() and found.setdefault(plain_label(label), description) != description:
            return None
        if description.strip() and not label.strip():
            raise DataError(f"{sheet.name}, {sheet.unit} {number}: the label is empty. Fill it in.")
    return names_table(found) if 0 < len(found) <= limits.LABELS else None


def read_pool(source: Any, options: ReadOptions) -> pa.Table:
    """The texts of every split of a source. Any labels in it are not read."""
    source = [{"text": text} for text in source] if _are_strings(source) else source
    with open_source(source, replace(options, label=None, target=None, entities=None)) as opened:
        parts = [*opened.splits.values(), opened.extras.get("unlabelled", ())]
        return pool_in([sheet for sheets in parts for sheet in sheets], options)


def pool_in(sheets: Sequence[Sheet], options: ReadOptions) -> pa.Table:
    """Blank texts are left out."""
    tables = []
    for sheet in sheets:
        roles = _input_columns(sheet, options)
        schema, texts = pa.schema((role, pa.string()) for role in roles), _texts(sheet, roles, options)
        chunks = iter(lambda texts=texts: list(islice(texts, 2000)), [])  # type: ignore[misc]
        tables.append(pa.Table.from_batches([pa.RecordBatch.from_pylist(chunk, schema) for chunk in chunks], schema))
    if len({table.num_columns for table in tables}) > 1:
        raise DataError(f"{sheets[0].name}: some of the unlabelled files have pairs of texts, and some do not.")
    if not sum(map(len, tables)):
        raise DataError(f"{sheets[0].name if sheets else 'The pool'} has no texts. Export it again.")
    return pa.concat_tables(tables)


def _input_columns(sheet: Sheet, options: ReadOptions) -> dict[str, str]:
    """--text and --text-pair count only where this file has those columns, since they may mean the labelled file's."""
    require_columns(sheet)
    if len(sheet.columns) == 1:
        return {"text": sheet.columns[0]}
    options, present = options_for(sheet.columns, options), {"", *map(fold, sheet.columns)}
    given = {role: column for role in INPUTS if (column := getattr(options, role)) is not None}
    chosen = ReadOptions(**{role: one for role, one in given.items() if fold(one) in present or one.isdecimal()})
    return without_empty_pair(sheet, choose_inputs(sheet.name, sheet.columns, chosen), chosen)


def _texts(sheet: Sheet, roles: Mapping[str, str], options: ReadOptions) -> Iterator[dict[str, Any]]:
    if sheet.from_cells and len(sheet.columns) == 1 and not _is_column_name(sheet.columns[0], options):
        yield {"text": sheet.columns[0]}  # A list with no header has its first text there.
    for number, row in refusing_spills(sheet, dict(roles)).rows():
        found = (
            {"": row} if isinstance(row, Fault) else {role: field_text(row.get(roles[role]), role) for role in roles}
        )
        fault = next((field for field in found.values() if isinstance(field, Fault)), None)
        if fault and not options.skip_bad_rows:
            raise DataError(sheet.explain(number, fault))
        if not fault and not is_blank(found["text"]):
            yield found


def _is_column_name(cell: str, options: ReadOptions) -> bool:
    """Whether it is the name that was given, one plain word, or a name such as `Ticket body`."""
    words = cell.split()
    is_plain = cell.isascii() and len(words) <= 3 and all(word.isidentifier() for word in words)
    return fold(cell) == fold(options.text or "") or (is_plain and (len(words) == 1 or fold(words[-1]) in TEXTS))


def _are_strings(source: Any) -> bool:
    """Whether it is a list, an array or a pandas column of strings."""
    is_column = isinstance(source, list | tuple) or getattr(source, "ndim", None) == 1
    return is_column and len(source) > 0 and all(isinstance(item, str) for item in source)
