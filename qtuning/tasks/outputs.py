"""Writes answers beside the rows that they answer."""

import csv
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from qtuning.errors import InputError
from qtuning.tasks.columns import fold
from qtuning.tasks.examples import UNDECODED
from qtuning.tasks.inputs import InputBatch
from qtuning.tasks.sheet import spell

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")
_ROW_GROUP_ROWS = 16_384


@dataclass(frozen=True)
class _Answered:
    rows: list[dict[str, Any]]
    schema: pa.Schema
    batch: InputBatch


def write_answers(path: Path | str | None, batches: Iterable[tuple[InputBatch, Sequence[Mapping[str, Any]]]]) -> None:
    """The extension decides the format, and no path means JSON Lines on stdout. A file appears only when whole."""
    answered = (_join(batch, answers) for batch, answers in batches)
    if path is None:
        _write_lines(sys.stdout, answered)
        return
    path = Path(path)
    write = _WRITERS.get(path.suffix.lower())
    if write is None or path.is_dir():
        raise InputError(f"Cannot write answers to {path}. Give a file name that ends in {', '.join(_WRITERS)}.")
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        draft.touch()
    except OSError as error:
        raise InputError(f"Cannot write answers to {path}: {error.strerror}. Choose another folder.") from error
    try:
        write(draft, answered)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _join(batch: InputBatch, answers: Sequence[Mapping[str, Any]]) -> _Answered:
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
        kind = pa.struct((label, pa.float64()) for label in value) if isinstance(value, dict) else pa.string()
        fields.append(pa.field(key, kind))
    return _Answered(rows, pa.schema(fields), batch)


def _write_lines(file: TextIO, answered: Iterator[_Answered]) -> None:
    escaped = not (file.encoding or "").lower().startswith("utf")
    for part in answered:
        for row in part.rows:
            line = json.dumps(_finite(row), ensure_ascii=escaped, default=spell)
            file.write(_printable(line) + "\n")
        file.flush()


def _write_jsonl(path: Path, answered: Iterator[_Answered]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        _write_lines(file, answered)


def _write_csv(path: Path, answered: Iterator[_Answered], *, delimiter: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        for index, part in enumerate(answered):
            spread = "probabilities" in part.schema.names[len(part.batch.schema) :]
            columns = [name for name in part.schema.names if not (spread and name == "probabilities")]
            labels = [field.name for field in part.schema.field("probabilities").type] if spread else []
            if index == 0:
                writer.writerow(map(_inert, columns + [f"probabilities.{label}" for label in labels]))
            for row, text in zip(part.rows, part.batch.texts, strict=True):
                cells = [spell(row.get(column)) for column in columns]
                writer.writerow(
                    [cell if cell != text and _NEGATIVE_NUMBER.fullmatch(cell) else _inert(cell) for cell in cells]
                    + [(row["probabilities"] or {}).get(label) for label in labels]
                )


def _write_parquet(path: Path, answered: Iterator[_Answered]) -> None:
    first = next(answered, None)
    if first is None:
        pq.write_table(pa.table({}), path)
        return
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        group = [_arrow(first)]
        for part in answered:
            if sum(map(len, group)) >= _ROW_GROUP_ROWS:
                writer.write_table(pa.concat_tables(group))
                group.clear()
            group.append(_arrow(part))
        writer.write_table(pa.concat_tables(group))


def _arrow(part: _Answered) -> pa.Table:
    columns = []
    for field in part.schema:
        values = [row.get(field.name) for row in part.rows]
        if field.type == pa.string():
            values = [None if value is None else _printable(spell(value)) for value in values]
        columns.append(pa.array(values, field.type))
    return pa.Table.from_arrays(columns, schema=part.schema)


def _inert(cell: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text, and never runs it."""
    return _printable("'" + cell if _FORMULA.match(cell) else cell)


def _printable(text: str) -> str:
    return text if text.isascii() else UNDECODED.sub("\ufffd", text)


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


_WRITERS: dict[str, Callable[[Path, Iterator[_Answered]], None]] = {
    ".csv": partial(_write_csv, delimiter=","),
    ".tsv": partial(_write_csv, delimiter="\t"),
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
}
