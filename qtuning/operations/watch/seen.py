"""What a watched source held when it was last read. It is in the store, so that a tick needs no disk of its own."""

from contextlib import suppress

from pydantic import Field

from qtuning.errors import DamagedStoreError
from qtuning.records import Record
from qtuning.store.backend import claim
from qtuning.store.encoding import sha256
from qtuning.store.schema import Sealed
from qtuning.store.series import seal, unseal
from qtuning.store.store import Store

SEEN = "seen/"


class Sighting(Record):
    fingerprint: str
    """A hash of the files' names, sizes and stamps. While it stays the same, nothing is downloaded."""
    content: str
    """A hash of the files' bytes. While it stays the same, nothing is added."""


class Seen(Sealed):
    source: str
    revision: str | None = None
    """For a git source, the last commit whose files were all read."""
    tasks: dict[str, Sighting] = Field(default_factory=dict)
    """By task name, and for an appended file by `file_key`. Formats 1 and 2 have "/" and the file's path there."""
    arrival: int = 0
    """The last arrival when this reading began. Only later ones can be appends that this record lacks."""


def file_key(path: str) -> str:
    """The key of a file in `Seen.tasks`. It is a hash, since a file's name may hold text that is erased later."""
    return f"#{sha256(path.encode())}"


def with_file_keys(seen: Seen) -> Seen:
    """The same record with a `file_key` in place of each path."""
    tasks = {file_key(key[1:]) if key.startswith("/") else key: one for key, one in seen.tasks.items()}
    return seen.model_copy(update={"tasks": tasks})


class SeenRecords:
    """One source's records, of which only the last counts. Losing one costs a second reading of the files."""

    def __init__(self, store: Store, source: str) -> None:
        self.backend = store.backend
        self.folder = f"{SEEN}{sha256(source.encode())[:16]}/"
        self.number = self._last_number()
        self.last = Seen(source=source)
        if data := self.backend.read(self._key(self.number)):
            with suppress(DamagedStoreError):
                self.last = with_file_keys(unseal(Seen, data, self._key(self.number)))

    def save(self, revision: str | None, tasks: dict[str, Sighting], arrival: int) -> None:
        if (revision, tasks) != (self.last.revision, self.last.tasks):
            seen = Seen(source=self.last.source, revision=revision, tasks=tasks, arrival=arrival)
            claim(self.backend, self._key(self.number + 1), seal(seen))

    def _last_number(self) -> int:
        names = (key.removeprefix(self.folder).removesuffix(".json") for key in self.backend.keys(self.folder))
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def _key(self, number: int) -> str:
        return f"{self.folder}{number:08d}.json"
