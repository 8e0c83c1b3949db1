"""Checks the version that an arrival is expected to make, and appends the arrival to the inbox."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from qtuning.models.compatibility import check_kind
from qtuning.operations.configuration import settings_with
from qtuning.operations.curate.task_report import check_for_model
from qtuning.operations.inbox import is_pending, read_pending, submit
from qtuning.operations.versions import Version, changes_nothing, store_rows
from qtuning.records import Relabel
from qtuning.results import Added
from qtuning.store.encoding import canonical, sha256
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Origin
from qtuning.tasks.data import TaskData, digest
from qtuning.workspace.workspace import Workspace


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


def submit_version(
    workspace: Workspace,
    head: Revision,
    name: str,
    version: Version,
    content: TaskData | Relabel,
    own: dict[str, Any],
    request: Request,
    base: Version | None = None,
    unlabelled: int = 0,
) -> Added:
    """`content` and `own` are what the arrival holds, and `version` is what they are expected to make of `base`."""
    store, pin, dropped = workspace.store, head.state.model, request.dropped
    check_kind(pin, version.rows.kind)
    added = Added(
        task=name,
        arrival=store.inbox.last(head.state.cursor) + 1,
        queued=False,
        rows=version.rows.counts,
        changes=version.edit and version.edit.changes,
        unlabelled=unlabelled,
        warnings=check_for_model(version.rows, pin, settings_with(head, version.settings)).warnings,
    )
    # Behind a version that still waits it may yet change something, since the gate may hold that one.
    if base and changes_nothing(base, version) and not is_pending(head, base.arrival) and not dropped:
        return added.model_copy(update={"arrival": base.arrival, "warnings": version.rows.notes})
    if request.confirm and not request.confirm(added):
        return added

    fields: dict[str, Any]
    hashed: list[Any]
    if isinstance(content, Relabel):
        fields, hashed = {"relabel": content, "origin": Origin(location="relabel")}, [content.model_dump()]
    else:
        origin = dropped.origin if dropped else Origin(location=content.origin, revision=content.revision)
        fields = {
            "rows": partial(store_rows, store.objects, content),
            "append": version.edit is not None,
            "origin": origin,
        }
        hashed = [digest(content), *["append"] * fields["append"]]
    identity = sha256(canonical([*hashed, own]))

    def is_repeat(head: Revision, latest: Arrival) -> bool:
        key = str(latest.number)
        if dropped and version.edit:
            since = (read_pending(store, n).arrival for n in range(latest.number, dropped.read_up_to, -1))
            return any(
                one and (one.digest, one.origin.location) == (identity, dropped.origin.location) for one in since
            )
        answers = key in head.learned and not version.edit and name not in head.retired
        kept = is_pending(head, latest.number) or key in head.held or answers
        whole = not any(ref.key in store.objects.erased for ref in (latest.data.splits.values() if latest.data else ()))
        return latest.digest == identity and ((kept and whole and not latest.stands_for) or dropped is not None)

    arrival, queued = submit(
        workspace, name, is_repeat=is_repeat, digest=identity, settings=own, reason=request.reason, **fields
    )
    notes = [f"The same data is held. `qtuning retry {name}` puts it back in line."] * (
        str(arrival.number) in head.held
    )
    return added.model_copy(update={"arrival": arrival.number, "queued": queued, "warnings": (*added.warnings, *notes)})
