"""Immutable bytes, named by content in DVC's remote layout and checked on every read."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from qtuning.atomic import write_whole
from qtuning.errors import DamagedStoreError, ErasedError, StoreError
from qtuning.records import Record
from qtuning.store.backend import Backend, claim
from qtuning.store.encoding import R, canonical, padded, parse, sha256

OBJECTS = "files/md5/"


class Ref(Record):
    """The MD5 is the address that DVC wants. The SHA-256 is the proof."""

    md5: str
    sha256: str
    size: int

    @classmethod
    def of(cls, data: bytes) -> "Ref":
        return cls(md5=hashlib.md5(data, usedforsecurity=False).hexdigest(), sha256=sha256(data), size=len(data))

    @property
    def key(self) -> str:
        return f"{OBJECTS}{self.md5[:2]}/{self.md5[2:]}"

    def check(self, data: bytes | None) -> bytes:
        if data is None or sha256(data) != self.sha256:
            raise DamagedStoreError(
                f"The object {self.key} is {'missing' if data is None else 'damaged'}. "
                "Run `qtuning verify` to see what depends on it."
            )
        return data


class Erased(Record):
    """A key whose bytes were deleted for good. Nothing later names it, so to delete it is always safe."""

    revision: int
    stand_in: Ref | None = None
    """What is read in its place: a record without the erased text, or a memory without the keys of erased rows."""


class Objects:
    def __init__(self, backend: Backend, cache: Path | None = None) -> None:
        self.backend = backend
        self.cache = cache
        self.erased: Mapping[str, Erased] = {}
        """By key, as of the latest head that has been seen."""
        self.look_for_erasures: Callable[[], object] = lambda: None
        self.parsed = lru_cache(64)(self._parsed)

    def put(self, data: bytes) -> Ref:
        """Returns once the store holds exactly these bytes. A damaged copy that was there is healed."""
        ref = Ref.of(data := self.spelling(data))
        found = claim(self.backend, ref.key, data)
        if found != data:
            if Ref.of(found).md5 == ref.md5:
                raise StoreError(f"Other bytes with the same MD5 are at {ref.key}. Change the data and try again.")
            self.backend.replace(ref.key, data)
        self._keep(ref, data)
        return ref

    def spelling(self, data: bytes) -> bytes:
        """The bytes that `put` stores. Any that equal an erased object are padded, so that they get another key."""
        while self.erased and Ref.of(data).key in self.erased:
            data = padded(data)
        return data

    def current(self, ref: Ref) -> Ref:
        """The object that is read for `ref`: itself, or its stand-in. Erased rows and snapshots have none."""
        if (erased := self.erased.get(ref.key)) and not erased.stand_in:
            raise ErasedError(f"This version was erased at revision {erased.revision}, which cannot be undone.")
        return erased.stand_in if erased and erased.stand_in else ref

    def get(self, ref: Ref) -> bytes:
        current = self.current(ref)
        try:
            return self.stored(current)
        except DamagedStoreError:
            with suppress(StoreError):
                self.look_for_erasures()
            if self.current(ref) == current:
                raise
        return self.get(ref)

    def stored(self, ref: Ref) -> bytes:
        """Reads exactly this object, whether or not it is listed as erased."""
        if self.cache:
            with suppress(OSError, DamagedStoreError):
                return ref.check((self.cache / ref.sha256).read_bytes())
        data = ref.check(self.backend.read(ref.key))
        self._keep(ref, data)
        return data

    def save(self, record: Record) -> Ref:
        return self.put(canonical(record.model_dump(mode="json")))

    def load(self, ref: Ref, kind: type[R]) -> R:
        return parse(kind, json.loads(self.get(ref)), ref.key)

    def _parsed(self, ref: Ref) -> Mapping[str, Any]:
        """A JSON object. The latest few stay in memory, since neighbouring revisions share most of theirs."""
        return dict(json.loads(self.get(ref)))

    def _keep(self, ref: Ref, data: bytes) -> None:
        """The cache only saves time, so a disk that is full or read-only does without it."""
        if self.cache:
            with suppress(OSError):
                write_whole(self.cache / ref.sha256, data)
