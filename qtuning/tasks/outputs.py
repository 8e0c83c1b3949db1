"""Writes rows to a file: answers beside the rows that they answer, or a task's own."""

import csv
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from qtuning.atomic import replacing
from qtuning.errors import InputError
from qtuning.tasks.columns import fold
from qtuning.tasks.fields import UNDECODED
from qtuning.tasks.guards import escaped, guarded
from qtuning.tasks.inputs import InputBatch
from qtuning.tasks.kinds import kind_of
from qtuning.tasks.sheet import spell

_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")
_ROW_GROUP_ROWS = 16_384
_ENTITY = pa.struct(
    {"start": pa.int32(), "end": pa.int32(), "label": pa.string(), "text": pa.string(), "probability": pa.float64()}
)
_ANSWER_TYPES = {
    "unsure": pa.bool_(),
    "cut": pa.bool_(),
    "labels": pa.list_(pa.string()),
    "entities": pa.list_(_ENTITY),
    "confidence": pa.float64(),
}


@dataclass(frozen=True)
class _Part:
    rows: list[dict[str, Any]]
    schema: pa.Schema
    texts: list[str]
    spread: bool = False
    """Whether cells have a column for each of the `probabilities`."""
    round_trip: bool = False
    """Whether `add --append` must read back exactly what was written."""


def write_rows(path: Path | str | None, tables: Iterable[pa.Table]) -> None:
    """Tables with a `text`. There is at least one, and all have the same columns."""
    size = _ROW_GROUP_ROWS
    parts = (table.slice(start, size) for table in tables for start in range(0, len(table) or 1, size))
    _write(path, (_Part(part.to_pylist(), part.schema, part["text"].to_pylist(), round_trip=True) for part in parts))


def write_answers(path: Path | str | None, batches: Iterable[tuple[InputBatch, Sequence[Mapping[str, Any]]]]) -> None:
    _write(path, (_join(batch, answers) for batch, answers in batches))


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise InputError(f"Cannot write rows to {path}. Give a file name that ends in {', '.join(_WRITERS)}.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write rows to {path}: there is no such folder. Create it, or choose another.")


def _write(path: Path | str | None, parts: Iterator[_Part]) -> None:
    """The extension decides the format, and no path means JSON Lines on stdout. A file appears only when whole."""
    if path is None:
        _write_lines(sys.stdout, parts)
        return
    require_writable(path := Path(path).expanduser())
    with ExitStack() as stack:
        try:
            draft = stack.enter_context(replacing(path))
        except OSError as error:
            raise InputError(f"Cannot write rows to {path}: {error.strerror}. Choose another folder.") from error
        _WRITERS[path.suffix.lower()](draft, parts)


def _join(batch: InputBatch, answers: Sequence[Mapping[str, Any]]) -> _Part:
    """An input column with an answer's name, in any case, gets `input_` in front of it."""
    names: dict[str, str] = {}
    for column in batch.schema.names:
        name = column
        if fold(column) in {"label", *answers[0]}:
            name = f"input_{fold(column)}"
            while name in batch.schema.names or name in names.values():
                name = f"input_{name}"
        names[column] = name
    pairs = batch.pairs or [""] * len(batch.texts)
    rows = [
        {names[key]: value for key, value in row.items()}
        | (dict(answer) if (text + pair).strip() else dict.fromkeys(answer))
        for row, text, pair, answer in zip(batch.rows, batch.texts, pairs, answers, strict=True)
    ]
    fields = [field.with_name(names[field.name]).with_nullable(True) for field in batch.schema]
    for key, value in answers[0].items():
        kind = pa.struct((label, pa.float64()) for label in value) if isinstance(value, dict) else None
        fields.append(pa.field(key, kind or _ANSWER_TYPES.get(key, pa.string())))
    return _Part(rows, pa.schema(fields), batch.texts, "probabilities" in answers[0])


def _write_lines(file: TextIO, parts: Iterator[_Part]) -> None:
    ascii_only = not (file.encoding or "").lower().startswith("utf")
    for part in parts:
        for row in part.rows:
            line = json.dumps(_finite(row), ensure_ascii=ascii_only, default=spell)
            file.write(_printable(line) + "\n")
        file.flush()


def _write_jsonl(path: Path, parts: Iterator[_Part]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        _write_lines(file, parts)


def _cells(parts: Iterator[_Part], guard: Callable[[str], str]) -> Iterator[list[Any]]:
    """The header, and then each row."""
    for index, part in enumerate(parts):
        columns = part.schema.names
        place = columns.index("probabilities") if part.spread else len(columns)
        labels = [field.name for field in part.schema.field(place).type] if part.spread else []
        if index == 0:
            names = (*columns[:place], *(f"probabilities.{label}" for label in labels), *columns[place + 1 :])
            yield [_printable(guard(name)) for name in names]
        for row, text in zip(part.rows, part.texts, strict=True):
            row = _editable(row, part.schema) if part.round_trip else row
            cells = (_printable(spell(row.get(column))) for column in (*columns[:place], *columns[place + 1 :]))
            cells = (escaped(cell) if part.round_trip else cell for cell in cells)
            shown = [cell if cell != text and _NEGATIVE_NUMBER.fullmatch(cell) else guard(cell) for cell in cells]
            yield [*shown[:place], *((row["probabilities"] or {}).get(label) for label in labels), *shown[place:]]


def _editable(row: dict[str, Any], schema: pa.Schema) -> dict[str, Any]:
    """The row with its truth, and any prediction, as a person edits them."""
    kind = kind_of(schema.names)
    given = (column for column in (kind.truth, "predicted") if row.get(column) is not None)
    return row | {column: kind.cell(row[column], row["text"]) for column in given}


def _write_csv(path: Path, parts: Iterator[_Part], *, delimiter: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(_cells(parts, guarded))


def _write_workbook(path: Path, parts: Iterator[_Part]) -> None:
    from qtuning.tasks.formats.workbook import write_workbook

    write_workbook(path, _cells(parts, str))


def _write_parquet(path: Path, parts: Iterator[_Part]) -> None:
    first = next(parts, None)
    if first is None:
        pq.write_table(pa.table({}), path)
        return
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        group = [_arrow(first)]
        for part in parts:
            if sum(map(len, group)) >= _ROW_GROUP_ROWS:
                writer.write_table(pa.concat_tables(group))
                group.clear()
            group.append(_arrow(part))
        writer.write_table(pa.concat_tables(group))


def _arrow(part: _Part) -> pa.Table:
    columns = []
    for field in part.schema:
        values = [row.get(field.name) for row in part.rows]
        if field.type == pa.string():
            values = [None if value is None else _printable(spell(value)) for value in values]
        columns.append(pa.array(values, field.type))
    return pa.Table.from_arrays(columns, schema=part.schema)


def _printable(text: str) -> str:
    return text if text.isascii() else UNDECODED.sub("\ufffd", text)


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


_WRITERS: dict[str, Callable[[Path, Iterator[_Part]], None]] = {
    ".csv": partial(_write_csv, delimiter=","),
    ".tsv": partial(_write_csv, delimiter="\t"),
    ".xlsx": _write_workbook,
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
}
