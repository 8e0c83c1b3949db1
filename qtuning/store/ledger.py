"""A map that grows with the stream, kept as chunks that revisions share.

Chunks are JSON objects, oldest first; a later chunk overrides an earlier one, and null removes a key. A change is a
new last chunk, merged into those before it until each chunk is more than twice the next. So n keys take O(log n)
requests to read, and a change rewrites O(log n) keys on average.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from qtuning.records import Record
from qtuning.store.encoding import R, canonical, parse
from qtuning.store.objects import Objects, Ref

SMALL = 16
"""A chunk with fewer keys is always merged: a request costs more than their bytes."""


class Chunk(Record):
    object: Ref
    keys: int


Chunks = tuple[Chunk, ...]


class Ledger(Mapping[str, R]):
    def __init__(self, objects: Objects, chunks: Chunks, kind: type[R]) -> None:
        self.objects = objects
        self.chunks = chunks
        self.kind = kind
        self._unstored: dict[str, Any] = {}

    def __getitem__(self, key: str) -> R:
        if (fields := self._find(key)) is None:
            raise KeyError(key)
        return parse(self.kind, fields, "The stream's state")

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._find(key) is not None

    def keys_by(self, field: str) -> list[str]:
        """The keys in the order of one field of their values, without the cost of parsing those."""
        return sorted(self._fields, key=lambda key: self._fields[key][field])

    def overlaid(self, changes: Mapping[str, R | None]) -> "Ledger[R]":
        """The changed map, kept in memory alone. None removes a key."""
        changed = Ledger(self.objects, self.chunks, self.kind)
        changed._unstored = self._unstored | {key: one and one.model_dump(mode="json") for key, one in changes.items()}
        return changed

    def with_changes(self, changes: Mapping[str, R | None]) -> Chunks:
        """Stores the changes, and returns the chunks of the changed map. None removes a key."""
        older, fields = list(self.chunks), self.overlaid(changes)._unstored
        if not fields:
            return self.chunks
        while older and (older[-1].keys < SMALL or older[-1].keys <= 2 * len(fields)):
            fields = {**self.objects.parsed(older.pop().object), **fields}
        if not older:
            fields = _present(fields)
        return (*older, Chunk(object=self.objects.put(canonical(fields)), keys=len(fields))) if fields else ()

    @cached_property
    def _layers(self) -> list[Mapping[str, Any]]:
        return [*(self.objects.parsed(chunk.object) for chunk in self.chunks), self._unstored]

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return _present({key: value for layer in self._layers for key, value in layer.items()})

    def _find(self, key: str) -> Any:
        for layer in reversed(self._layers):
            if key in layer:
                return layer[key]
        return None


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
