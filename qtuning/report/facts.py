"""What the report shows, read from the store alone."""

from dataclasses import dataclass

from qtuning.operations.audit import history
from qtuning.operations.audit.history import queue_status
from qtuning.operations.breakdown import macro_f1_if_uneven, unpredicted_warning
from qtuning.operations.scores import average, backward_transfer, forward_transfer, logged_scores
from qtuning.records import Eviction
from qtuning.results import LogEntry, LoggedScore, Provenance, QueueStatus, Status
from qtuning.store.revision import Revision
from qtuning.store.schema import Step
from qtuning.workspace.workspace import Workspace

CHARTED = 150
"""The charts have a column for each of this many of the latest revisions."""


@dataclass(frozen=True)
class Column:
    """One revision in the charts."""

    entry: LogEntry
    scores: dict[str, LoggedScore]
    queue: QueueStatus
    trained: frozenset[str]
    evictions: list[tuple[str, Eviction]]
    """With the task that each made room for. A `forget` may hold many."""
    undone: bool
    """It published steps, and a later rollback or forget took all of them out."""
    held_because: str | None

    @property
    def average(self) -> float | None:
        return average(logged.score for logged in self.scores.values())


@dataclass(frozen=True)
class LiveTask:
    step: Provenance
    revision: int
    """Where its snapshot was published."""
    score: float
    checked: int
    """Where its snapshot was last run."""
    after: str | None
    """The task of its parent step."""

    @property
    def attends(self) -> bool:
        return self.step.settings["queue.use"] == "attend"

    @property
    def macro_f1(self) -> float | None:
        return macro_f1_if_uneven(self.step.scores)

    @property
    def warnings(self) -> list[str]:
        return list(filter(None, (*self.step.training.warnings, unpredicted_warning(self.step.scores))))


@dataclass(frozen=True)
class Facts:
    name: str
    status: Status
    log: list[LogEntry]
    columns: list[Column]
    tasks: list[LiveTask]

    @property
    def backward_transfer(self) -> float:
        return backward_transfer(self._when_learned(), {task.step.task: task.score for task in self.tasks})

    @property
    def forward_transfer(self) -> float | None:
        return forward_transfer(self._when_learned(), {task.step.task: task.step.untuned_score for task in self.tasks})

    def _when_learned(self) -> dict[str, float]:
        return {task.step.task: task.step.scores.score for task in self.tasks}


def gather(workspace: Workspace) -> Facts:
    """Revisions that land while it reads are left out."""
    now = history.status(workspace)
    head = workspace.store.revision(now.revision)
    log = history.log(workspace, None, None, None, False)[: head.number + 1]
    standing = {learned.step for learned in head.learned.values()}

    def column(entry: LogEntry) -> Column:
        revision = workspace.store.revision(entry.revision)
        steps = revision.steps(revision.entry.new_steps)
        return Column(
            entry=entry,
            scores=logged_scores(revision),
            queue=queue_status(revision),
            trained=frozenset(step.task for _, step in steps),
            evictions=[(step.task, step.training.eviction) for _, step in steps if step.training.eviction],
            undone=bool(steps) and standing.isdisjoint(ref for ref, _ in steps),
            held_because=_held_because(revision) if entry.kind == "hold" else None,
        )

    return Facts(workspace.root.name, now, log, [column(entry) for entry in log[-CHARTED:]], _live_tasks(head))


def _held_because(revision: Revision) -> str:
    own = (held for held in revision.held.values() if held.task == revision.entry.task)
    return max(own, key=lambda held: held.arrival).reason


def _live_tasks(head: Revision) -> list[LiveTask]:
    tasks = []
    for learned in head.live:
        step, check = head.objects.load(learned.step, Step), head.checks[learned.task]
        after = head.objects.load(step.parent, Step).task if step.parent else None
        made = history.provenance(learned.step, step)
        tasks.append(LiveTask(made, learned.revision, check.score, check.revision, after))
    return tasks
