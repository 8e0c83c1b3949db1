"""A stream's log, inbox and objects."""

import json
import threading
from itertools import chain
from pathlib import Path

from qtuning.errors import NotFoundError
from qtuning.store.backend import Backend
from qtuning.store.encoding import parse
from qtuning.store.ledger import Chunks
from qtuning.store.objects import Erased, Objects
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Entry, State
from qtuning.store.series import Series
from qtuning.store.tags import resolve_tag


class Store:
    def __init__(self, backend: Backend, cache: Path | None = None) -> None:
        self.backend = backend
        self.url = backend.url
        self.objects = Objects(backend, cache)
        self.log = Series(backend, "log", Entry, self.objects)
        self.inbox = Series(backend, "inbox", Arrival, self.objects)
        self.erasures: Chunks = ()
        """The ledger that `objects.erased` was read from."""
        self._noted = -1
        self._noting = threading.Lock()
        self.objects.look_for_erasures = lambda: self.note_erasures(self.last_entry(self._noted))

    def last_entry(self, known: int = -1) -> Entry:
        number = self.log.last(known)
        if number < 0:
            raise NotFoundError(f"There is no stream in the store {self.url}. Check the URL, or run `qtuning init`.")
        return self.log.get(number)

    def revision(self, number: int) -> Revision:
        return Revision(self.objects, self.log.get(number))

    def at(self, head: Revision, revision: int | str) -> Revision:
        """The revision of that number, or what answers under that tag as `head` has it."""
        tag = head.tag_of(revision)
        if str(revision) not in head.tags:
            return self.revision(tag.revision)
        return resolve_tag(head, str(revision), tag)

    def note_erasures(self, head: Entry) -> State:
        """Tells `objects` what is erased as of this head, and returns the head's state."""
        state = parse(State, json.loads(self.objects.stored(head.state)), head.state.key)
        with self._noting:  # A server's threads may each come with another head.
            if head.number > self._noted and state.erased != self.erasures:
                layers = (json.loads(self.objects.stored(chunk.object)).items() for chunk in state.erased)
                self.objects.erased = {key: parse(Erased, fields, "An erasure") for key, fields in chain(*layers)}
                self.objects.parsed.cache_clear()
                self.erasures = state.erased
            self._noted = max(self._noted, head.number)
        return state
