"""Where a stream stands and has stood, and the names of its revisions."""

import re
from datetime import UTC, datetime
from typing import Any

from qtuning.errors import InputError
from qtuning.lineage.view import step_id
from qtuning.operations.breakdown import breakdown, with_matrix
from qtuning.operations.commits import Proposal, commit
from qtuning.operations.inbox import pending
from qtuning.operations.scores import average, logged_scores
from qtuning.results import Change, LogEntry, Provenance, QueueStatus, Shown, Status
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
    """A time with no zone is UTC. The entries of a task include all others that changed its answers."""
    head, store = workspace.head(), workspace.store
    since, until = (time and time.replace(tzinfo=time.tzinfo or UTC) for time in (since, until))
    tags = _tags_by_revision(head)

    def concerns(entry: Entry) -> bool:
        if task is None or entry.task == task:
            return True
        if entry.kind not in ("rollback", "forget", "erase"):
            return False
        return store.revision(entry.number - 1).tasks.get(task) != Revision(store.objects, entry).tasks.get(task)

    entries = [entry for entry in store.log.chain(0, head.number) if concerns(entry)]
    if task is not None and not entries:
        head.task(task)
    return [
        LogEntry(**_fields(entry, tags), **(_scores(Revision(store.objects, entry)) if with_scores else {}))
        for entry in entries
        if (since is None or entry.time >= since) and (until is None or entry.time <= until)
    ]


def show(workspace: Workspace, revision: Revision, task: str | None) -> Shown:
    if task is None:
        steps = revision.steps(revision.entry.new_steps)
    else:
        ref = revision.task(task).step
        steps = [(ref, revision.objects.load(ref, Step))]
    return Shown(
        **_fields(revision.entry, _tags_by_revision(workspace.head())),
        **_scores(revision),
        settings=flatten(revision.state.settings),
        queue=queue_status(revision),
        steps=[provenance(ref, step).model_copy(update={"scores": with_matrix(step.scores)}) for ref, step in steps],
    )


def tag(workspace: Workspace, name: str, revision: int, reason: str | None) -> Change:
    """A tag that exists moves."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,99}", name) or re.fullmatch(r"\d+(\.\d*)?", name):
        raise InputError(f"{name!r} cannot be a tag. Use up to 100 letters, digits and . _ / -, and not a number.")
    summary = f"tagged revision {revision} as {name}"

    def propose(head: Revision) -> Proposal | None:
        if head.tags.get(name) == (target := Tag(revision=revision)):
            return None
        return Proposal("tag", head.state.model_copy(update={"tags": head.tags.with_changes({name: target})}), summary)

    published = commit(workspace, propose, reason=reason)
    return Change(kind="tag", revision=published.number if published else None, summary=summary)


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
        **dict(breakdown(step.scores)),
        settings=flatten(training.settings),
        training=training.report,
        snapshot=training.snapshot.sha256,
        stored_bytes=training.snapshot.size,
        **step.model_dump(include={"task", "arrival", "added_by", "started_by", "flow_run", "scores", "untuned_score"}),
        **training.model_dump(include={"model", "versions", "eviction"}),
    )


def _tags_by_revision(head: Revision) -> dict[int, list[str]]:
    tags: dict[int, list[str]] = {}
    for name in sorted(head.tags):
        tags.setdefault(head.tags[name].revision, []).append(name)
    return tags


def _fields(entry: Entry, tags: dict[int, list[str]]) -> dict[str, Any]:
    shared = {name: value for name, value in entry if name in LogEntry.model_fields}
    return {**shared, "revision": entry.number, "tags": tags.get(entry.number, [])}


def _scores(revision: Revision) -> dict[str, Any]:
    scores = logged_scores(revision)
    return {"scores": scores, "average": average(logged.score for logged in scores.values())}
