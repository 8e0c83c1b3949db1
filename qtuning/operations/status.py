"""Where a stream stands."""

from qtuning.operations.inbox import pending
from qtuning.operations.workspace import Workspace
from qtuning.results import LoggedScore, QueueStatus, Status
from qtuning.store.encoding import sha256
from qtuning.store.revision import Revision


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
    )


def queue_status(revision: Revision) -> QueueStatus:
    state, queue = revision.state, revision.state.settings.queue
    return QueueStatus(
        rows=state.queue_rows,
        capacity=None if queue.eviction == "none" else queue.size * state.settings.prompt.length,
        digest=state.memory.sha256 if state.memory else sha256(b""),
    )


def logged_scores(revision: Revision) -> dict[str, LoggedScore]:
    checks = ((task.task, revision.checks[task.task]) for task in revision.live)
    return {name: LoggedScore(score=check.score, carried=check.revision != revision.number) for name, check in checks}
