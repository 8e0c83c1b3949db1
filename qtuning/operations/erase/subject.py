"""Says which rows an erasure covers, and redacts the records that quote them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from qtuning.errors import DataError, InputError
from qtuning.operations.exclusions import TEXTS, identity
from qtuning.records import Record
from qtuning.tasks.data import TaskData
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.reader import with_test_rows

R = TypeVar("R", bound=Record)

_FREE_TEXT = {"error", "reason", "location", "columns", "labels", "new_labels", "relabel", "warnings"}
"""The fields of arrivals, steps and holds that come from users' files."""


class Subject:
    """What to erase: all rows of a task, or the rows that hold any of some strings, in one task or in all."""

    def __init__(self, task: str | None, containing: Sequence[str]) -> None:
        if not all(text.strip() for text in containing):
            raise InputError("--containing is blank, which would match nearly every row. Give the text to erase.")
        self.task, self._strings = task, [_folded(text) for text in containing]
        self._names: dict[str, str] = {}

    @property
    def is_whole_task(self) -> bool:
        return self.task is not None and not self._strings

    @property
    def is_empty(self) -> bool:
        return self.task is None and not self._strings

    def covers(self, task: str) -> bool:
        return not self.is_empty and self.task in (None, task)

    def is_in(self, value: Any) -> bool:
        """Whether a string, or any string in a JSON value, holds the text to erase."""
        return any(string in text for text in map(_folded, strings_of(value)) for string in self._strings)

    def rows_in(self, table: pa.Table) -> list[bool]:
        if self.is_whole_task:
            return [True] * len(table)
        return [self.is_in([*row.values()]) for batch in table.to_batches(8192) for row in batch.to_pylist()]

    def identities(self, rows: pa.Table) -> set[bytes]:
        """What each of these erased rows will be recognised by, if it ever arrives again."""
        return {
            identity(row, with_truth=not (self.is_whole_task or self.is_in([row.get(text) for text in TEXTS])))
            for row in rows.to_pylist()
        }

    def redacted(self, record: R) -> R:
        """The record without its quotations of the subject. It is the same object if it has none."""
        fields = record.model_dump(mode="json")
        clean = self._without(fields, None)
        return record if clean == fields else type(record).model_validate(clean)

    def is_quoted_in(self, fields: Any) -> bool:
        """Whether a record's free text holds the subject. A task's name or a hash that holds it does not count."""
        return bool(self._without(fields, None) != fields)

    def _without(self, value: Any, free: str | None) -> Any:
        """Redacts a JSON value. `free` names the free-text field that it lies in, if any.

        Different labels get different replacements. Of a whole task, every message goes, since any may quote a row.
        """
        if isinstance(value, dict):
            return {key: self._without(one, free or (key if key in _FREE_TEXT else None)) for key, one in value.items()}
        if isinstance(value, list):
            return [self._without(one, free) for one in value]
        if not (free and isinstance(value, str)) or value.startswith("(erased"):
            return value
        if free in ("error", "reason"):
            return "(erased: it may have quoted a row)" if self.is_whole_task or self.is_in(value) else value
        return self._names.setdefault(value, f"(erased {len(self._names) + 1})") if self.is_in(value) else value


def learnable(rows: TaskData, seed: int) -> TaskData | None:
    """What an erasure left of a version, with new test rows if it took them all. None if that is too little."""
    kind = KINDS[rows.kind]
    if not (len(rows.train) or rows.names) or len(rows.labels) < kind.fewest_labels:
        return None
    try:
        return replace(with_test_rows("It", rows, seed), notes=())
    except DataError:
        return None


def strings_of(value: Any) -> Iterator[str]:
    """Every string in a JSON value. Keys do not count: an entity's "label" and "end" are no part of its row's data."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for one in value.values() if isinstance(value, dict) else value:
            yield from strings_of(one)


def _folded(text: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", text).casefold())
