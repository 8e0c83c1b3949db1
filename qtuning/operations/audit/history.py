"""Reads a stream's status, its log, and the details of one revision."""

from datetime import UTC, datetime
from typing import Any

from qtuning.lineage.view import step_id
from qtuning.operations.ancestry import Ancestry
from qtuning.operations.breakdown import breakdown, with_matrix
from qtuning.operations.inbox import pending
from qtuning.operations.scores import average, baseline_warning, logged_scores
from qtuning.results import LogEntry, Provenance, QueueStatus, Shown, Status
from qtuning.settings.keys import flatten
from qtuning.store.encoding import sha256
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Entry, Step, Tag
from qtuning.workspace.workspace import Workspace


def status(workspace: Workspace) -> Status:
    head = workspace.head()
    reasons = {held.task: held.reason for held in sorted(head.held.values(), key=lambda held: held.arrival)}
    return Status(
        revision=head.number,
        hash=head.entry.hash,
        store=workspace.store.url,
        model=head.state.model,
        queue=queue_status(head),
        tasks=head.tasks.keys_by("arrival"),
        pending=[item.task for item in pending(workspace.store, head)],
        held=list(reasons),
        held_reasons=reasons,
        tags={name: tag.revision for name, tag in head.tags.items()},
        retired=head.retired.keys_by("revision"),
        releases={name: tag.tasks for name, tag in head.tags.items() if tag.tasks},
        needs_attention={task.task: why for task in head.live if (why := baseline_warning(task))},
    )


def queue_status(revision: Revision) -> QueueStatus:
    state, queue = revision.state, revision.state.settings.queue
    return QueueStatus(
        rows=state.queue_rows,
        capacity=None if queue.eviction == "none" else queue.size * state.settings.prompt.length,
        digest=state.memory.sha256 if state.memory else sha256(b""),
    )


def log(
    workspace: Workspace, task: str | None, since: datetime | None, until: datetime | None, with_scores: bool
) -> list[LogEntry]:
    """The log's entries, oldest first. A time with no zone is UTC.

    With `task`, they are those that name the task, and any others that changed its answers.
    """
    head, store = workspace.head(), workspace.store
    since, until = (time and time.replace(tzinfo=time.tzinfo or UTC) for time in (since, until))
    tags = dict(head.tags)

    def concerns(entry: Entry) -> bool:
        if task is None or entry.task == task:
            return True
        if entry.kind not in ("rollback", "forget", "erase"):
            return False
        before, after = store.revision(entry.number - 1), Revision(store.objects, entry)
        tagged = [[side.tags[name].revision_of(task) for name in sorted(side.tags)] for side in (before, after)]
        relearned = any(one.task == task and one.revision == entry.number for one in after.relearned.values())
        return before.tasks.get(task) != after.tasks.get(task) or tagged[0] != tagged[1] or relearned

    entries = [entry for entry in store.log.chain(0, head.number) if concerns(entry)]
    if task is not None and not entries:
        head.task(task)
    return [
        LogEntry(**_fields(entry, tags), **(_scores(Revision(store.objects, entry)) if with_scores else {}))
        for entry in entries
        if (since is None or entry.time >= since) and (until is None or entry.time <= until)
    ]


def show(workspace: Workspace, revision: Revision, task: str | None) -> Shown:
    revision = revision.for_task(task)
    if task is None and not revision.replaced:
        steps = revision.published()
    else:
        names = [name for name in revision.replaced if name in revision.tasks] if task is None else [task]
        steps = [(ref, revision.objects.load(ref, Step)) for ref in (revision.task(name).step for name in names)]
    ancestry = Ancestry(revision.objects)

    def in_full(ref: Ref, step: Step) -> Provenance:
        more = {"scores": with_matrix(step.scores), "lineage_arrivals": ancestry.arrivals(step)}
        return provenance(ref, step).model_copy(update=more)

    return Shown(
        **_fields(revision.entry, dict(workspace.head().tags)),
        **_scores(revision),
        settings=flatten(revision.state.settings),
        queue=queue_status(revision),
        task_revisions=revision.releases,
        steps=[in_full(ref, step) for ref, step in steps],
    )


def provenance(ref: Ref, step: Step) -> Provenance:
    training = step.training
    return Provenance(
        step=step_id(ref),
        parent=step_id(step.parent) if step.parent else None,
        kind=step.data.kind,
        origin=step.origin.location,
        origin_revision=step.origin.revision,
        data={split: part.sha256 for split, part in step.data.splits.items()},
        rows=step.data.rows,
        skipped=step.data.skipped,
        edit=step.edit,
        forced=step.forced,
        **dict(breakdown(step.scores)),
        settings=flatten(training.settings),
        training=training.report,
        snapshot=training.snapshot.sha256,
        stored_bytes=training.snapshot.size,
        **step.model_dump(include={"task", "arrival", "added_by", "started_by", "flow_run", "scores", "untuned_score"}),
        **training.model_dump(include={"model", "versions", "eviction"}),
    )


def _fields(entry: Entry, tags: dict[str, Tag]) -> dict[str, Any]:
    shared = {name: value for name, value in entry if name in LogEntry.model_fields}
    alone = {name: sorted(task for task, at in tag.tasks.items() if at == entry.number) for name, tag in tags.items()}
    return {
        **shared,
        "revision": entry.number,
        "tags": sorted(name for name, tag in tags.items() if tag.revision == entry.number),
        "releases": {name: tasks for name, tasks in alone.items() if tasks},
    }


def _scores(revision: Revision) -> dict[str, Any]:
    scores = logged_scores(revision)
    return {"scores": scores, "average": average(logged.score for logged in scores.values())}
