"""A stream's log, inbox and objects."""

from pathlib import Path

from qtuning.errors import NotFoundError
from qtuning.store.backend import Backend
from qtuning.store.objects import Objects
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Entry
from qtuning.store.series import Series


class Store:
    def __init__(self, backend: Backend, cache: Path | None = None) -> None:
        self.backend = backend
        self.url = backend.url
        self.objects = Objects(backend, cache)
        self.log = Series(backend, "log", Entry)
        self.inbox = Series(backend, "inbox", Arrival)

    def last_entry(self, known: int = -1) -> Entry:
        number = self.log.last(known)
        if number < 0:
            raise NotFoundError(f"There is no stream in the store {self.url}. Check the URL, or run `qtuning init`.")
        return self.log.get(number)

    def revision(self, number: int) -> Revision:
        return Revision(self.objects, self.log.get(number))
