"""What every format is read into: named columns and numbered rows, before any column has a role."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time
from itertools import islice
from typing import Any

import pyarrow as pa

from qtuning.errors import DataError

HEAD_ROWS = 1000
"""How many rows are looked at to learn a table's shape."""


@dataclass(frozen=True)
class Fault:
    """Why a row cannot be used, and how to mend it. `remedy` has no full stop, because a message may continue it."""

    cause: str
    remedy: str


class TypedFloat(float):
    """A number that remembers its spelling, so that the label 1.10 is not 1.1."""

    spelling: str

    def __new__(cls, spelling: str) -> "TypedFloat":
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


Row = tuple[int, dict[str, Any] | Fault]
"""The line or row number, and the values by column. An empty dict is a blank line."""


@dataclass(frozen=True)
class Sheet:
    name: str
    """How messages refer to it."""
    columns: Sequence[str]
    rows: Callable[[], Iterator[Row]]
    """Starts a new pass over the rows."""
    unit: str = "row"
    """What messages call a row's number, such as "line" or "record"."""
    schema: pa.Schema | None = None
    """The types of the columns, or None if any row may bring keys and types of its own."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each `ClassLabel` column, the names that its numbers stand for."""
    notes: tuple[str, ...] = ()
    from_cells: bool = False
    """Whether it comes from a format that spreadsheets save, such as CSV or .xlsx."""
    several: bool = False
    """Whether its label column holds a list of labels in each row."""
    entities: str | None = None
    """The column that holds each row's entities, if it is a table of those."""

    def head(self) -> list[dict[str, Any]]:
        """The first rows that are neither bad nor blank."""
        return [row for _, row in islice(self.rows(), HEAD_ROWS) if row and not isinstance(row, Fault)]

    def converted(self, convert: Callable[[dict[str, Any]], dict[str, Any] | Fault], **changes: Any) -> "Sheet":
        """A copy of the sheet in which `convert` is applied to each row that is neither bad nor blank."""

        def rows() -> Iterator[Row]:
            return ((n, row if not row or isinstance(row, Fault) else convert(row)) for n, row in self.rows())

        return replace(self, rows=rows, schema=None, **changes)

    def explain(self, number: int, fault: Fault) -> str:
        return f"{self.name}, {self.unit} {number}: {fault.cause}. {fault.remedy}, or pass --skip-bad-rows."


@dataclass(frozen=True)
class Source:
    """Task data that has been found and opened, and not yet read."""

    name: str
    """How messages refer to it."""
    origin: str
    """How the log refers to it."""
    splits: Mapping[str, Sequence[Sheet]]
    """The sheets of each split. Several sheets are its shards, in order."""
    revision: str | None = None
    notes: tuple[str, ...] = ()
    extras: Mapping[str, Sequence[Sheet]] = field(default_factory=dict)
    """The sheets of `unlabelled` texts, and of what may be the names of the `labels`."""

    @property
    def train(self) -> Sequence[Sheet]:
        if "train" not in self.splits:
            raise DataError(
                f"{self.name} has no train file or split, only {' and '.join(self.splits or self.extras)}. Add one."
            )
        return self.splits["train"]


def keyed_sheet(name: str, rows: Callable[[], Iterator[Row]], unit: str, notes: tuple[str, ...] = ()) -> Sheet:
    """A sheet of records that carry their own keys. Its columns are the keys of the first records."""
    head = (row for _, row in islice(rows(), HEAD_ROWS) if not isinstance(row, Fault))
    return Sheet(name, list({key: None for row in head for key in row}), rows, unit, notes=notes)


def spell(value: Any) -> str:
    """Turns a value into the text that its author would type. A missing value gives ""."""
    if isinstance(value, str):
        return value
    if isinstance(value, TypedFloat):
        return value.spelling
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, float) and value.is_integer():  # pandas turns whole numbers into floats beside a gap
        return str(int(value))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=spell)
    return str(value)


def is_blank(value: Any) -> bool:
    return not spell(value).strip()
