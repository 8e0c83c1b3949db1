"""Rows to answer, a batch at a time. Every row keeps its place, so answers line up with the file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.tasks.columns import Roles, choose_inputs, options_for
from qtuning.tasks.doubts import refusing_spills
from qtuning.tasks.examples import require_columns, without_empty_pair
from qtuning.tasks.fields import field_text
from qtuning.tasks.options import DEFAULT_OPTIONS, ReadOptions
from qtuning.tasks.sheet import Fault, Row, Sheet, spell
from qtuning.tasks.sources.locations import open_source

BATCH_ROWS = 256


@dataclass(frozen=True)
class InputBatch:
    texts: list[str]
    """The text of each row. It is "" where the row has none, and `write_answers` then leaves the answer empty."""
    pairs: list[str] | None
    rows: list[dict[str, Any]]
    schema: pa.Schema
    """The columns of the whole input, the same in every batch."""


def read_inputs(source: Any, options: ReadOptions = DEFAULT_OPTIONS) -> Iterator[InputBatch]:
    """Reads a file, or the test split of a source that has one. A bad row that is skipped gets no text."""
    with open_source(source, options) as opened:
        sheets = [_with_class_names(sheet) for sheet in opened.splits.get("test") or opened.train]
        require_columns(sheets[0])
        options = options_for(sheets[0].columns, options)
        roles = without_empty_pair(sheets[0], choose_inputs(sheets[0].name, sheets[0].columns, options), options)
        schema = sheets[0].schema if len(sheets) == 1 and sheets[0].schema else _survey(sheets)
        items = (item for sheet in sheets for item in _items(refusing_spills(sheet, roles), roles, options))
        found = False
        while chunk := list(islice(items, BATCH_ROWS)):
            found = True
            pairs = [texts[1] for texts, _ in chunk] if "text_pair" in roles else None
            yield InputBatch([texts[0] for texts, _ in chunk], pairs, [row for _, row in chunk], schema)
        if not found:
            raise DataError(f"{sheets[0].name} has a header and no rows. Export it again.")


def _items(sheet: Sheet, roles: Roles, options: ReadOptions) -> Iterator[tuple[list[str], dict[str, Any]]]:
    nothing = [""] * len(roles)
    blank_lines = 0
    for number, row in sheet.rows():
        if row == {} and sheet.schema:
            # In a worksheet or a single column, that is how an empty text looks, unless no row follows.
            blank_lines += sheet.unit == "row" or len(sheet.columns) == 1
            continue
        for _ in range(blank_lines):
            yield nothing, dict.fromkeys(sheet.columns, "")
        blank_lines = 0
        fields = [row] if isinstance(row, Fault) else [field_text(row.get(roles[role]), role) for role in roles]
        fault = next((field for field in fields if isinstance(field, Fault)), None)
        if fault and not options.skip_bad_rows:
            raise DataError(sheet.explain(number, fault))
        yield nothing if fault else list(map(str, fields)), {} if isinstance(row, Fault) else row


def _with_class_names(sheet: Sheet) -> Sheet:
    if not sheet.class_names:
        return sheet
    names = {column: {str(n): name for n, name in enumerate(names)} for column, names in sheet.class_names.items()}

    def rows() -> Iterator[Row]:
        for number, row in sheet.rows():
            if not isinstance(row, Fault):
                row |= {key: names[key].get(spell(row[key]), row[key]) for key in names.keys() & row.keys()}
            yield number, row

    return replace(sheet, rows=rows, schema=None)


def _survey(sheets: list[Sheet]) -> pa.Schema:
    """Finds every key and its type in one pass, since CSV and Parquet output need them before the first row."""
    seen: defaultdict[str, set[str]] = defaultdict(set)
    for sheet in sheets:
        for _, row in sheet.rows():
            for key, value in () if isinstance(row, Fault) else row.items():
                seen[key].update(() if value is None else (_type_name(value),))
    shared = {key: "float64" if types == {"int64", "float64"} else None for key, types in seen.items()}
    return pa.schema((key, types.pop() if len(types) == 1 else shared[key] or "string") for key, types in seen.items())


def _type_name(value: Any) -> str:
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        return "int64" if abs(value) <= 2**53 else "string"
    return "float64" if isinstance(value, float) else "string"
