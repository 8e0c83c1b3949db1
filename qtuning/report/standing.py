"""How each live task is doing, and why it may need a person."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from qtuning.operations.ancestry import Ancestry, spelled_lineage
from qtuning.operations.audit import history
from qtuning.operations.breakdown import macro_f1_if_uneven, unpredicted_warning
from qtuning.operations.scores import baseline_warning
from qtuning.records import Influence
from qtuning.report.arrivals import Unlearned
from qtuning.results import LabelScore, LogEntry, Provenance
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned, Step
from qtuning.store.store import Store

TREND = 4
"""How many earlier versions are shown, and searched for a fall."""
FALL = 0.02
WEAK_RECALL, WEAK_ROWS = 0.5, 4
SHUT = -3.0
"""An attention bias below this lets through less than a twentieth of the attention."""


class Version(NamedTuple):
    """A version of a task that has a score."""

    score: float
    arrival: int
    test: str
    """The SHA-256 of its test rows."""
    added_by: str
    entry: LogEntry
    """The revision that published it."""


class Fall(NamedTuple):
    depth: float
    description: str


@dataclass(frozen=True)
class LiveTask:
    step: Provenance
    revision: int
    """The revision that published its snapshot."""
    score: float | None
    """None for a task that has no labelled test row."""
    checked: int
    """The revision at which its snapshot was last scored."""
    after: str | None
    """The task of its parent step."""
    versions: tuple[Version, ...]
    """The latest versions that answered, oldest first and this one last, as far back as they have the same measure."""
    lineage: list[str]
    """The version whose prompt it started from, then the one that that one started from, and so on."""
    held: list[Unlearned]
    tagged: dict[str, Learned]
    """By tag, the version that answers under it."""
    baseline_warning: str | None

    @property
    def macro_f1(self) -> float | None:
        return macro_f1_if_uneven(self.step.scores)

    @property
    def by_recall(self) -> list[tuple[str, LabelScore]]:
        """Every label, the least often found first, and those without a test row last."""
        return sorted(
            self.step.by_label.items(), key=lambda item: (not item[1].rows, item[1].recall or 0, -item[1].rows)
        )

    @cached_property
    def weakest(self) -> tuple[str, LabelScore] | None:
        return next((item for item in self.by_recall if item[1].rows), None)

    @cached_property
    def fall(self) -> Fall | None:
        """How far the score lies below the best of the latest versions, and when it dropped."""
        if not self.versions:
            return None
        best, now = max(reversed(self.versions), key=lambda version: version.score), self.versions[-1]
        if best.score - now.score < FALL:
            return None
        steps = list(pairwise(self.versions[self.versions.index(best) :]))
        _, worst = max(steps, key=lambda pair: pair[0].score - pair[1].score)
        rows = "the same test rows" if best.test == now.test else "other test rows"
        cause = "an erasure" if worst.entry.kind == "erase" else f"arrival {worst.arrival} from {worst.added_by}"
        return Fall(
            best.score - now.score,
            f"It fell from {best.score:.3f} at revision {best.entry.revision} to {now.score:.3f}, on {rows}. "
            f"The {'largest drop' if steps[1:] else 'fall'} came at revision {worst.entry.revision}, on "
            f"{worst.entry.time:%Y-%m-%d %H:%M} UTC, with {cause}.",
        )

    @property
    def reads(self) -> list[Influence]:
        """The older prompts that get a real share of its attention, the most first. Without gates, all of them do."""
        older = (one for one in self.step.training.influences[:-1] if one.gate is None or one.gate > SHUT)
        return sorted(older, key=lambda one: (one.gate or 0, one.weight), reverse=True)

    @cached_property
    def concerns(self) -> list[str]:
        return list(filter(None, self._concerns()))

    def _concerns(self) -> Iterator[str | None]:
        learned = self.step.scores.score
        yield self.fall.description if self.fall else None
        if learned is not None and self.score is not None and learned - self.score >= FALL:
            yield f"It scored {learned:.3f} when learned, and {self.score:.3f} at revision {self.checked}."
        if forced := self.step.forced:
            why = f" ({forced.reason})" if forced.reason else ""
            yield f"{forced.by} forced this version over the quality gate{why}. The gate said: {forced.objection}"
        yield self.baseline_warning
        yield from (arrival.concern for arrival in self.held)
        if self.weakest:
            label, own = self.weakest
            if own.rows >= WEAK_ROWS and own.precision is not None and (own.recall or 0) < WEAK_RECALL:
                yield f"It finds {label!r} in only {own.recall:.0%} of its {own.rows:,} cases in the test rows."
        yield from self.step.training.warnings
        yield unpredicted_warning(self.step.scores)


def live_tasks(store: Store, head: Revision, log: Sequence[LogEntry], held: Sequence[Unlearned]) -> list[LiveTask]:
    ancestry, tags = Ancestry(store.objects), {name: store.at(head, name).tasks for name in sorted(head.tags)}

    def live_task(learned: Learned) -> LiveTask:
        name, step, check = learned.task, head.objects.load(learned.step, Step), head.checks[learned.task]
        report = step.training.report
        return LiveTask(
            step=history.provenance(learned.step, step),
            revision=learned.revision,
            score=check.score,
            checked=check.revision,
            after=head.objects.load(step.parent, Step).task if step.parent else None,
            versions=_versions(store, log, learned, step.scores.metric),
            lineage=spelled_lineage(report.lineage or [*filter(None, [report.started_from])], ancestry.arrivals(step)),
            held=[arrival for arrival in held if arrival.task == name],
            tagged={tag: tasks[name] for tag, tasks in tags.items() if name in tasks},
            baseline_warning=baseline_warning(learned),
        )

    return [live_task(learned) for learned in head.live]


def _versions(store: Store, log: Sequence[LogEntry], latest: Learned, metric: str) -> tuple[Version, ...]:
    found: list[Version] = []
    learned: Learned | None = latest
    while learned and learned.score is not None and len(found) <= TREND:
        if (step := store.objects.load(learned.step, Step)).scores.metric != metric:
            break
        if learned.estimated != latest.estimated:  # An estimate does not compare with a score on test rows.
            break
        found.append(Version(learned.score, learned.arrival, learned.test.sha256, step.added_by, log[learned.revision]))
        learned = store.revision(learned.revision - 1).tasks.get(learned.task)
    return tuple(reversed(found))
