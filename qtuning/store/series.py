"""Numbered records that hold their own hash and their parent's: the log and the inbox."""

import json
import re
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from qtuning.errors import DamagedStoreError, NewerFormatError
from qtuning.store.backend import Backend, claim
from qtuning.store.encoding import FORMAT, canonical, parse, sha256
from qtuning.store.objects import Objects
from qtuning.store.schema import Numbered, Sealed

S = TypeVar("S", bound=Sealed)
N = TypeVar("N", bound=Numbered)

LOOKAHEAD = (2, 3, 5, 17)
"""How far past the apparent end we probe, so that a lost record is not taken for the end and written over."""

_VERIFY = "Run `qtuning verify`."


def seal(record: Sealed) -> bytes:
    return _with_hash(record.model_dump(mode="json"))


def unseal(kind: type[S], data: bytes, key: str) -> S:
    return parse(kind, sealed_fields(data, key), key)


def sealed_fields(data: bytes, key: str) -> dict[str, Any]:
    """Writing the fields again must give the same bytes, so no changed bit passes, in a value or between values."""
    try:
        fields = json.loads(data)
        intact, version = _with_hash(fields) == data, int(fields["format"])
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise DamagedStoreError(f"{key} is damaged: it is not a record. {_VERIFY}") from error
    if version > FORMAT:
        newer = f"{key} has the newer format {version}, and this release reads format {FORMAT}. Upgrade qtuning"
        raise NewerFormatError(f"{newer}.") if intact else DamagedStoreError(f"{newer}, or else it is damaged.")
    if not intact:
        raise DamagedStoreError(f"{key} is damaged: it does not match its hash. {_VERIFY}")
    return dict(fields)


def _with_hash(fields: dict[str, Any]) -> bytes:
    body = {**fields, "hash": ""}
    return canonical({**body, "hash": sha256(canonical(body))})


class Series(Generic[N]):
    def __init__(self, backend: Backend, folder: str, kind: type[N], objects: Objects | None = None) -> None:
        """With `objects`, an erased record's stand-in is read, even before it has taken the record's place."""
        self.objects = objects
        self.backend = backend
        self.folder = folder
        self.kind = kind

    def key(self, number: int) -> str:
        return f"{self.folder}/{number:08d}.json"

    def find(self, number: int) -> N | None:
        if self.objects and (erased := self.objects.erased.get(self.key(number))) and erased.stand_in:
            return self.decode(number, self.objects.stored(erased.stand_in))
        data = self.backend.read(self.key(number))
        return None if data is None else self.decode(number, data)

    def get(self, number: int) -> N:
        if (record := self.find(number)) is None:
            raise DamagedStoreError(f"{self.key(number)} is missing from the store {self.backend.url}. {_VERIFY}")
        return record

    def decode(self, number: int, data: bytes) -> N:
        record = unseal(self.kind, data, self.key(number))
        if record.number != number:
            raise DamagedStoreError(f"{self.key(number)} is damaged: it holds number {record.number}. {_VERIFY}")
        return record.model_copy(update={"hash": record.stands_for}) if record.stands_for else record

    def append(self, record: N) -> N | None:
        """Returns the record with its hash, or None if another took its number."""
        data = seal(record)
        return self.decode(record.number, data) if claim(self.backend, self.key(record.number), data) == data else None

    def last(self, known: int) -> int:
        """The highest number, in O(log n) requests from one that is known to be reached."""
        low, stride = known, 1
        while self._has(low + stride):
            low, stride = low + stride, stride * 2
        while stride > 1:
            stride //= 2
            if self._has(low + stride):
                low += stride
        if not any(self._has(low + ahead) for ahead in LOOKAHEAD):
            return low
        # Either writers went on while we probed, or there is a gap.
        return self.last(self.get(low + 1).number)

    def chain(self, first: int, last: int) -> Iterator[N]:
        previous = None
        for number in range(first, last + 1):
            record = self.get(number)
            if previous and record.parent != previous.hash:
                raise DamagedStoreError(f"{self.key(number)} does not follow {self.key(number - 1)}. {_VERIFY}")
            yield (previous := record)

    def listed(self) -> set[int]:
        matches = (re.fullmatch(r"\w+/(\d{8})\.json", key) for key in self.backend.keys(f"{self.folder}/"))
        return {int(match[1]) for match in matches if match}

    def _has(self, number: int) -> bool:
        return self.backend.exists(self.key(number))
