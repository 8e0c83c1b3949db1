"""Polls the store, prepares each new revision's snapshots, and then switches to it in one step."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

from cachetools import LRUCache

from qtuning.errors import DamagedStoreError, ErasedError, NotFoundError, QTuningError, StoreUnavailableError
from qtuning.inference.engine import answering_engine
from qtuning.inference.responder import Responder
from qtuning.operations.routing import Routing, Texts
from qtuning.operations.tagging import spelled_tag
from qtuning.prompts.header import Header
from qtuning.serving.bodies import Health, ServedTask
from qtuning.serving.rules import Rules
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
    """A revision with all that a request looks up already read, so that it answers while the store is away."""

    def __init__(self, revision: Revision) -> None:
        self.revision = revision
        self.number = revision.number
        self.tasks = {task.task: task for task in revision.live if task.snapshot.key not in revision.objects.erased}
        self.read = len(revision.held), len(revision.tags), len(revision.retired)

    def __str__(self) -> str:
        return spelled_tag(self.number, self.revision.releases)

    def number_for(self, task: str) -> int:
        return self.revision.releases.get(task, self.number)

    def version(self, task: str) -> Learned:
        """The task's version. It raises if the task does not answer here, or if its snapshot has been erased."""
        version = self.tasks.get(task) or self.revision.task(task)
        self.revision.objects.current(version.snapshot)
        return version


@dataclass(frozen=True)
class Served:
    head: Loaded
    current: Loaded
    """The head, or the revision that `--at` names."""
    tasks: dict[Learned, ServedTask]
    """The current tasks, less any whose objects are damaged."""

    @cached_property
    def stopped(self) -> list[str]:
        """The tasks that would answer here, had an erasure not taken their rows."""
        revision = self.current.revision
        erased = [task.task for task in revision.live if task.task not in self.current.tasks]
        unasked = [name for name, retired in revision.retired.items() if retired.unasked]
        return erased + unasked if self.current is self.head else erased

    @property
    def whole(self) -> bool:
        return len(self.tasks) == len(self.current.tasks)


class Follower:
    def __init__(self, workspace: Workspace, at: str | None, capacity: int, any_revision: bool = False) -> None:
        self.workspace = workspace
        self.at = at
        self.rules = None if any_revision else Rules(workspace.store)
        self.after_switch: Callable[[], None] = lambda: None
        self._past: LRUCache[object, Loaded] = LRUCache(KEPT_REVISIONS)
        self._lock = threading.Lock()
        self._polling = threading.RLock()
        self._reported: set[str] = set()
        self._failure: Literal["unavailable", "damaged"] | None = None
        head = Loaded(workspace.head())
        current = self._resolve(head, at)
        state = head.revision.state
        self.engine = answering_engine(state.model, state.settings, workspace.machine, capacity)
        self.routing = Routing(workspace, self.engine, state.settings)
        self._has_routed = False
        self.served = Served(head, current, self._make_ready(current, {}))
        self._checked = time.monotonic()

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            self.poll()

    def poll(self) -> None:
        """Switches to the latest revision. Whatever goes wrong, the last good one goes on answering."""
        with self._polling:
            try:
                self._advance()
            except Exception as error:
                self._failure = "damaged" if isinstance(error, DamagedStoreError) else "unavailable"
                self._report(f"Staying at {self.served.current}. {error}", error)
            else:
                if self._failure:
                    log.info("The store answers again.")
                    self._reported.clear()
                self._failure, self._checked = None, time.monotonic()

    def is_behind_an_erasure(self, head: Loaded) -> bool:
        return any(one.revision > head.number for one in self.workspace.store.objects.erased.values())

    def catch_up(self, served: Served) -> None:
        """Returns once a later revision has taken the place of `served`."""
        with self._polling:
            if self.served is served:
                self.poll()
            if self.served is served:
                raise StoreUnavailableError("A version was erased, and the store did not give the one that follows it.")

    def health(self) -> Health:
        served, silence = self.served, time.monotonic() - self._checked
        store = self._failure or ("unavailable" if silence > SILENT_SECONDS else "ok" if served.whole else "damaged")
        return Health(
            status="ok" if store == "ok" and not served.stopped else "degraded",
            store=store,
            revision=served.current.number,
            seconds_since_check=round(silence, 1),
            stopped=served.stopped,
        )

    def named(self, served: Served, name: str, tasks: Iterable[str]) -> Loaded:
        """The revision or tag that a client names for these tasks, if the rules allow it. It may wait for the store."""
        head, current = served.head, served.current
        try:
            found = self._resolve(head, name)
        except NotFoundError:  # It may be too new to have been polled.
            head = Loaded(self.workspace.head())
            found, current = self._resolve(head, name), self._resolve(head, self.at)
        if self.rules:
            for task in tasks:
                self.rules.require_allowed(head.revision, current.revision, name, found.revision, task)
        return found

    def route(self, served: Served, name: str | None, at: Loaded, texts: Sequence[Texts]) -> list[str | None]:
        """Routes among the tasks of the revision `at` that a client may ask under this name."""
        self._has_routed = True
        versions, refusals = [], []
        for version in at.tasks.values():
            try:
                if self.rules and name is not None and at is not served.current:
                    self.named(served, name, [version.task])
                versions.append(version)
            except NotFoundError as refusal:
                refusals.append(refusal)
        if refusals and not versions:
            raise refusals[0]
        return self.routing.route(versions, texts)

    def answerer(self, snapshot: Ref) -> Responder:
        objects = self.workspace.store.objects
        answerer = self.engine.load(snapshot.sha256, partial(objects.get, snapshot))
        if snapshot.key in objects.erased:  # It was erased while it loaded, and must not stay in memory.
            self.engine.clear()
        return answerer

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
            self.routing.drop_erased()
            old = replace(old, tasks={})
        head = Loaded(latest)
        current = self._resolve(head, self.at)
        try:
            self.served = Served(head, current, self._make_ready(current, old.tasks))
        except ErasedError:
            if not self.is_behind_an_erasure(head):
                raise
            self._advance()  # Another erasure has landed since the head was read.
            return
        self.after_switch()
        if str(current) != str(old.current):
            log.info("Serving %s.", current)
        if (stopped := self.served.stopped) and stopped != old.stopped:
            log.warning("An erasure has stopped %s.", ", ".join(stopped))

    def _resolve(self, head: Loaded, name: str | None) -> Loaded:
        if name is None:
            return head
        key = (name, head.revision.tag_of(name).model_dump_json(), head.revision.state.erased)
        with self._lock:
            found = self._past.get(key)
        found = found or Loaded(self.workspace.store.at(head.revision, name))
        with self._lock:
            self._past[key] = found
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
        if self._has_routed:
            with suppress(DamagedStoreError):  # It must not keep the other tasks from switching.
                self.routing.routers(revision.tasks.values())
        return tasks

    def _describe(self, task: Learned) -> ServedTask:
        objects = self.workspace.store.objects
        snapshot = Header.read(objects.get(task.snapshot))
        return ServedTask(
            name=task.task,
            kind=snapshot.kind,
            paired=snapshot.paired,
            labels=snapshot.readout.get("labels", []),
            threshold=snapshot.readout.get("threshold"),
            score=task.score,
            estimated=task.estimated,
            metric=objects.load(task.step, Step).scores.metric,
            revision=task.revision,
        )

    def _report(self, message: str, error: Exception) -> None:
        """Logs a message once, and not at every poll."""
        if message not in self._reported:
            self._reported.add(message)
            log.warning("%s", message, exc_info=None if isinstance(error, QTuningError) else error)
