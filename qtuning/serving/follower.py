"""Keeps up with the stream. A revision is made ready first, and then takes the place of the last at once."""

import logging
import threading
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from cachetools import LRUCache

from qtuning.errors import DamagedStoreError, NotFoundError, QTuningError
from qtuning.inference.engine import answering_engine
from qtuning.inference.responder import Responder
from qtuning.prompts.header import Header
from qtuning.serving.bodies import Health, ServedTask
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned, Step
from qtuning.workspace.workspace import Workspace

POLL_SECONDS = 1.0
SILENT_SECONDS = 10.0
"""A store that has not answered for this long counts as unavailable, though its request has not yet failed."""
KEPT_REVISIONS = 32

log = logging.getLogger("qtuning.serve")


class Loaded:
    """A revision that needs the store no more to say which snapshot answers, or why none does."""

    def __init__(self, revision: Revision) -> None:
        self.revision = revision
        self.number = revision.number
        self.tasks = {task.task: task for task in revision.live if task.snapshot.key not in revision.objects.erased}
        self.read = len(revision.held), len(revision.tags)  # Now, since a request may look there.

    def snapshot(self, task: str) -> Ref:
        return self.revision.objects.current((self.tasks.get(task) or self.revision.task(task)).snapshot)


@dataclass(frozen=True)
class Served:
    head: Loaded
    current: Loaded
    """The head, or the revision that `--at` names."""
    tasks: dict[Learned, ServedTask]
    """The current tasks, less any whose objects are damaged."""

    @property
    def whole(self) -> bool:
        return len(self.tasks) == len(self.current.tasks)


class Follower:
    def __init__(self, workspace: Workspace, at: str | None, capacity: int) -> None:
        self.workspace = workspace
        self.at = at
        self._past: LRUCache[int, Loaded] = LRUCache(KEPT_REVISIONS)
        self._lock = threading.Lock()
        self._reported: set[str] = set()
        self._failure: Literal["unavailable", "damaged"] | None = None
        head = Loaded(workspace.head())
        current = self._resolve(head, at)
        state = head.revision.state
        self.engine = answering_engine(state.model, state.settings, workspace.machine, capacity)
        self.served = Served(head, current, self._make_ready(current, {}))
        self._checked = time.monotonic()

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            self.poll()

    def poll(self) -> None:
        """Whatever goes wrong, the last good revision goes on answering."""
        try:
            self._advance()
        except Exception as error:
            self._failure = "damaged" if isinstance(error, DamagedStoreError) else "unavailable"
            self._report(f"Staying at revision {self.served.current.number}. {error}", error)
        else:
            if self._failure:
                log.info("The store answers again.")
                self._reported.clear()
            self._failure, self._checked = None, time.monotonic()

    def health(self) -> Health:
        served, silence = self.served, time.monotonic() - self._checked
        store = self._failure or ("unavailable" if silence > SILENT_SECONDS else "ok" if served.whole else "damaged")
        return Health(
            status="ok" if store == "ok" else "degraded",
            store=store,
            revision=served.current.number,
            seconds_since_check=round(silence, 1),
        )

    def revision(self, name: int | str) -> Loaded:
        """By number or by tag; it may wait for the store. One too new to have been seen is looked for at once."""
        try:
            return self._resolve(self.served.head, name)
        except NotFoundError:
            return self._resolve(Loaded(self.workspace.head()), name)

    def answerer(self, snapshot: Ref) -> Responder:
        return self.engine.load(snapshot.sha256, partial(self.workspace.store.objects.get, snapshot))

    def _advance(self) -> None:
        old, latest = self.served, self.workspace.head()
        if latest.entry == old.head.revision.entry:
            if old.whole:
                return
        elif latest.number <= old.head.number:  # A workspace that cannot be written to remembers no head.
            raise DamagedStoreError(f"The log no longer holds revision {old.head.number}. Run `qtuning verify`.")
        if latest.state.erased != old.head.revision.state.erased:
            with self._lock:
                self._past.clear()
            self.engine.clear()
            old = replace(old, tasks={})
        head = Loaded(latest)
        current = self._resolve(head, self.at)
        self.served = Served(head, current, self._make_ready(current, old.tasks))
        if current.number != old.current.number:
            log.info("Serving revision %d.", current.number)

    def _resolve(self, head: Loaded, name: int | str | None) -> Loaded:
        if name is None:
            return head
        number = head.revision.number_of(name)
        with self._lock:
            found = head if number == head.number else self._past.get(number)
        found = found or Loaded(self.workspace.store.revision(number))
        with self._lock:
            self._past[number] = found
        return found

    def _make_ready(self, revision: Loaded, known: dict[Learned, ServedTask]) -> dict[Learned, ServedTask]:
        """Brings every new snapshot into the workspace's cache on disk, and as many as fit onto the backbone."""
        tasks, room = {}, self.engine.ready.maxsize
        for task in revision.tasks.values():
            try:
                tasks[task] = known.get(task) or self._describe(task)
                if task not in known and (room := room - 1) >= 0:
                    self.answerer(task.snapshot)
            except DamagedStoreError as error:
                self._report(f"{task.task} cannot answer. {error}", error)
        return tasks

    def _describe(self, task: Learned) -> ServedTask:
        objects = self.workspace.store.objects
        snapshot = Header.read(objects.get(task.snapshot))
        return ServedTask(
            name=task.task,
            kind=snapshot.kind,
            paired=snapshot.paired,
            labels=snapshot.readout.get("labels", []),
            score=task.score,
            metric=objects.load(task.step, Step).scores.metric,
            revision=task.revision,
        )

    def _report(self, message: str, error: Exception) -> None:
        """Once, and not at every poll."""
        if message not in self._reported:
            self._reported.add(message)
            log.warning("%s", message, exc_info=None if isinstance(error, QTuningError) else error)
