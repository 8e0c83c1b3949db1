"""Checks the version that an arrival is expected to make, and appends the arrival to the inbox."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from qtuning.errors import VersionError
from qtuning.operations.commits import signature
from qtuning.operations.configuration import settings_with
from qtuning.operations.curate.task_report import check_for_model, check_task_fits
from qtuning.operations.inbox import is_pending, read_pending, submit
from qtuning.operations.next_version import next_version
from qtuning.operations.versions import Version, store_rows
from qtuning.records import Relabel
from qtuning.results import Added
from qtuning.store.encoding import canonical, sha256
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Origin
from qtuning.tasks.data import TaskData, digest
from qtuning.workspace.workspace import Workspace

_GIVEN = ("digest", "origin", "settings", "append", "keeps_rows", "relabel", "reason", "replace", "erased")
"""The fields of an arrival that do not depend on its place in the inbox."""


@dataclass(frozen=True)
class Dropped:
    """A file that a watcher found. It inherits the task's columns and settings, and is never taken twice."""

    origin: Origin
    read_up_to: int = 0
    """The arrivals up to this number are ones that the watcher's own record covers."""


@dataclass(frozen=True)
class Request:
    """What a person says of an arrival, besides its rows."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    reason: str | None = None
    confirm: Callable[[Added], bool] | None = None
    dropped: Dropped | None = None
    replace: bool = False


@dataclass(frozen=True)
class Submission:
    """One arrival on its way into the inbox."""

    workspace: Workspace
    head: Revision
    task: str
    base: Version | None
    """The version that it is expected to build on."""
    settings: dict[str, Any]
    request: Request

    def draft(
        self, content: TaskData | Relabel, *, append: bool = False, keeps_rows: bool = False, erased: int = 0
    ) -> Arrival:
        """The arrival without its place in the inbox and its stored rows.

        `content` still has any erased rows, so that a watcher knows a file that has not changed by its digest.
        """
        request, relabel = self.request, content if isinstance(content, Relabel) else None
        hashed: list[Any]
        if isinstance(content, Relabel):
            origin, hashed = Origin(location="relabel"), [content.model_dump()]
        else:
            origin = Origin(location=content.origin, revision=content.revision)
            hashed = [digest(content), *(way for way, on in (("append", append), ("replace", request.replace)) if on)]
        return Arrival(
            number=0,
            parent=None,
            **signature(),
            task=self.task,
            digest=sha256(canonical([*hashed, self.settings])),
            origin=request.dropped.origin if request.dropped else origin,
            settings=self.settings,
            append=append,
            keeps_rows=keeps_rows,
            relabel=relabel,
            reason=request.reason,
            replace=request.replace,
            erased=erased,
        )

    def submit(self, draft: Arrival, rows: TaskData | None) -> Added:
        """What would harm the task is refused. If a watcher found it, it is queued, to be held in its turn."""
        store, request = self.workspace.store, self.request
        number = store.inbox.last(self.head.state.cursor) + 1
        added = Added(task=self.task, arrival=number, queued=False, rows={}, erased=draft.erased)
        try:
            version = next_version(store, self.head, self.base, draft, rows)
        except VersionError:
            if not request.dropped:
                raise
        else:
            added = self._described(added, version)
            if self.base and version.unchanged and self._is_settled(self.base, draft):
                return added.model_copy(update={"arrival": self.base.arrival, "warnings": version.rows.notes})
        if request.confirm and not request.confirm(added):
            return added
        arrival, queued = submit(
            self.workspace,
            self.task,
            is_repeat=partial(self._repeats, draft),
            rows=lambda: None if rows is None else store_rows(store.objects, rows),
            **{name: getattr(draft, name) for name in _GIVEN},
        )
        warnings = added.warnings
        if str(arrival.number) in self.head.held:
            warnings += (f"The same data is held. {self.head.held[str(arrival.number)].reason}",)
        return added.model_copy(update={"arrival": arrival.number, "queued": queued, "warnings": warnings})

    def _described(self, added: Added, version: Version) -> Added:
        pin = self.head.state.model
        check_task_fits(pin, version.rows)
        warnings = check_for_model(version.rows, pin, settings_with(self.head, version.settings)).warnings
        changes = version.edit and version.edit.changes
        return added.model_copy(update={"rows": version.rows.counts, "changes": changes, "warnings": warnings})

    def _is_settled(self, base: Version, draft: Arrival) -> bool:
        """Whether an arrival that changes nothing now can be left out of the inbox.

        It cannot behind a version that still waits, since the gate may hold that one. A whole file also clears the
        task's held ones, and a watcher's arrival is how it knows what it has read.
        """
        clears = not draft.is_edit and any(held.task == self.task for held in self.head.held.values())
        return not (is_pending(self.head, base.arrival) or clears or draft.is_watched)

    def _repeats(self, draft: Arrival, head: Revision, latest: Arrival) -> bool:
        """Whether the task's latest arrival is this one already."""
        store, dropped = self.workspace.store, self.request.dropped
        if dropped and draft.append:
            since = (read_pending(store, n).arrival for n in range(latest.number, dropped.read_up_to, -1))
            return any(
                one and (one.digest, one.origin.location) == (draft.digest, draft.origin.location) for one in since
            )
        if latest.digest != draft.digest or dropped:
            return latest.digest == draft.digest
        # A person's word counts for more than a watched file, which is held beside a retired task or a dated name.
        waits = is_pending(head, latest.number) or str(latest.number) in head.held
        is_erased = any(ref.key in store.objects.erased for ref in (latest.data.splits.values() if latest.data else ()))
        return waits and not (latest.is_watched or latest.stands_for or is_erased)
