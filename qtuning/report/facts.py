"""What the report shows, read from the store alone."""

from dataclasses import dataclass

from qtuning.operations.audit import history
from qtuning.operations.audit.history import queue_status
from qtuning.operations.scores import average, backward_transfer, forward_transfer, logged_scores
from qtuning.operations.tagging import spelled_tag
from qtuning.records import Eviction
from qtuning.report.standing import LiveTask, live_tasks
from qtuning.results import LogEntry, LoggedScore, QueueStatus, Status
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned
from qtuning.store.store import Store
from qtuning.workspace.workspace import Workspace

CHARTED = 150
"""The charts have a column for each of this many of the latest revisions."""
CHARTED_TASKS = 70
UNDOING = ("rollback", "forget", "retire", "erase")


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
class Facts:
    name: str
    status: Status
    log: list[LogEntry]
    columns: list[Column]
    tasks: list[LiveTask]
    effects: dict[int, str]
    """By revision, of each that took something away."""

    @property
    def by_need(self) -> list[LiveTask]:
        """Falls first, the deepest at the top. Then other concerns, and then the rest in the stream's order."""
        return sorted(self.tasks, key=lambda t: (t.score - t.fell_from.score if t.fell_from else 0, not t.concerns))

    @property
    def charted(self) -> list[str]:
        """The rows of the heat map: if there are too many, those that need attention, and the latest."""
        names = list(dict.fromkeys(name for column in self.columns for name in column.scores))
        needy = (task.step.task for task in self.by_need if task.concerns)
        kept = set(list(dict.fromkeys([*needy, *reversed(names)]))[:CHARTED_TASKS])
        return [name for name in names if name in kept]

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

    columns, tasks = [column(entry) for entry in log[-CHARTED:]], live_tasks(workspace.store, head, now.held_reasons)
    effects = {entry.revision: _effects(workspace.store, entry.revision) for entry in log if entry.kind in UNDOING}
    return Facts(workspace.root.name, now, log, columns, tasks, effects)


def _held_because(revision: Revision) -> str:
    own = (held for held in revision.held.values() if held.task == revision.entry.task)
    return max(own, key=lambda held: held.arrival).reason


def _effects(store: Store, number: int) -> str:
    """Which versions stopped counting at a revision, and which answer since."""
    before, after = store.revision(number - 1), store.revision(number)
    stopped = [one for name, one in before.tasks.items() if name not in after.tasks]
    undone = {one.arrival: one for one in (*stopped, *(v for k, v in before.learned.items() if k not in after.learned))}
    changed = [one for name, one in after.tasks.items() if before.tasks.get(name) != one]
    groups = {
        "Undid" if after.entry.kind in ("rollback", "forget") else "Stopped": [*undone.values()],
        "Brought back": [one for one in changed if one.revision != number],
        "Learned again": [one for one in changed if one.revision == number],
    }
    groups["Learned again for tags"] = [one for one in after.relearned.values() if one.revision == number]
    effects = [f"{verb} {_listed(versions)}." for verb, versions in groups.items() if versions]
    moved = {name: tag for name, tag in after.tags.items() if before.tags.get(name) != tag}
    effects += [f"Put the tag {name} back to {spelled_tag(tag.revision, tag.tasks)}." for name, tag in moved.items()]
    return " ".join(effects)


def _listed(versions: list[Learned]) -> str:
    ordered = sorted(versions, key=lambda one: one.arrival)
    return ", ".join(f"{one.task} (arrival {one.arrival}, {one.score:.3f})" for one in ordered)
