"""What the report shows, read from the store alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from qtuning.operations.audit import history
from qtuning.operations.audit.history import queue_status
from qtuning.operations.scores import average, backward_transfer, forward_transfer, logged_scores
from qtuning.records import Eviction
from qtuning.report.arrivals import Unlearned, held_arrivals, waiting_arrivals
from qtuning.report.events import Event, read_events
from qtuning.report.standing import LiveTask, live_tasks
from qtuning.results import LogEntry, LoggedScore, QueueStatus, Status
from qtuning.settings.keys import flatten
from qtuning.workspace.workspace import Workspace

CHARTED = 150
"""The charts have a column for each of this many of the latest revisions."""
CHARTED_TASKS = 70


@dataclass(frozen=True)
class Column:
    """One revision in the charts."""

    entry: LogEntry
    scores: dict[str, LoggedScore]
    queue: QueueStatus
    trained: frozenset[str]
    evictions: list[tuple[str, Eviction]]
    """Each run of De-Q, with the task that it made room for. A `forget` may have many."""

    @property
    def known_scores(self) -> list[float]:
        return [logged.score for logged in self.scores.values() if logged.score is not None]

    @property
    def lacks_scores(self) -> bool:
        return len(self.known_scores) < len(self.scores)

    @property
    def average(self) -> float | None:
        return average(self.known_scores)


@dataclass(frozen=True)
class Facts:
    name: str
    status: Status
    settings: dict[str, Any]
    events: list[Event]
    """One for each revision."""
    columns: list[Column]
    tasks: list[LiveTask]
    waiting: list[Unlearned]
    silent: dict[str, list[str]]
    """The concerns of tasks that do not answer: their arrivals are held, or an erasure stopped them."""

    @cached_property
    def by_need(self) -> list[LiveTask]:
        """The tasks whose score fell, the deepest fall first. Then those with other concerns, and then the rest."""
        return sorted(self.tasks, key=lambda task: (-task.fall.depth if task.fall else 0, not task.concerns))

    @property
    def charted(self) -> list[str]:
        """The rows of the heat map: if there are too many, those that need attention, and the latest."""
        names = list(dict.fromkeys(name for column in self.columns for name in column.scores))
        needy = (task.step.task for task in self.by_need if task.concerns)
        kept = set(list(dict.fromkeys([*needy, *reversed(names)]))[:CHARTED_TASKS])
        return [name for name in names if name in kept]

    @property
    def measures(self) -> list[str]:
        """The keys of all measures that the tasks show."""
        return list(dict.fromkeys(key for task in self.tasks for key in task.step.scores.metrics))

    @property
    def backward_transfer(self) -> float | None:
        now = {task.step.task: task.score for task in self.tasks if task.score is not None}
        return backward_transfer(self._when_learned(), now) if now else None

    @property
    def forward_transfer(self) -> float | None:
        untuned = {task.step.task: task.step.untuned_score for task in self.tasks if task.score is not None}
        return forward_transfer(self._when_learned(), untuned)

    def _when_learned(self) -> dict[str, float]:
        return {task.step.task: score for task in self.tasks if (score := task.step.scores.score) is not None}


def gather(workspace: Workspace) -> Facts:
    """Reads the stream as it is now. Revisions that land meanwhile are left out."""
    now, store = history.status(workspace), workspace.store
    head = store.revision(now.revision)
    log = history.log(workspace, None, None, None, False)[: head.number + 1]

    def column(entry: LogEntry) -> Column:
        revision = store.revision(entry.revision)
        steps = [step for _, step in revision.steps(revision.entry.new_steps)]
        evictions = [(step.task, step.training.eviction) for step in steps if step.training.eviction]
        trained = frozenset(step.task for step in steps)
        return Column(entry, logged_scores(revision), queue_status(revision), trained, evictions)

    held, silent = held_arrivals(store, head), dict[str, list[str]]()
    for name, retired in head.retired.items():
        if retired.unasked:
            silent[name] = [
                f"The erasure at revision {retired.revision} left too few of its rows. "
                f"Add its rows again, or accept that with `qtuning retire {name}`."
            ]
    for arrival in held:
        if arrival.task not in head.tasks:
            silent.setdefault(arrival.task, []).append(arrival.concern)
    return Facts(
        name=workspace.root.name,
        status=now,
        settings=flatten(head.state.settings),
        events=read_events(store, head, log),
        columns=[column(entry) for entry in log[-CHARTED:]],
        tasks=live_tasks(store, head, log, held),
        waiting=waiting_arrivals(store, head),
        silent=silent,
    )
