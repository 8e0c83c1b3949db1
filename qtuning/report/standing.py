"""How each live task is doing, and why it may need a person."""

from dataclasses import dataclass
from functools import cached_property

from qtuning.operations.audit import history
from qtuning.operations.breakdown import macro_f1_if_uneven, unpredicted_warning
from qtuning.records import Influence
from qtuning.results import LabelScore, Provenance
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned, Step
from qtuning.store.store import Store

TREND = 4
"""Earlier versions that are shown, and that a fall is measured from."""
FALL = 0.02
WEAK_RECALL, WEAK_ROWS = 0.5, 4
SHUT = -3.0
"""A gate below this lets through less than a twentieth of the attention."""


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
    earlier: tuple[Learned, ...]
    """The versions that answered before it in the same measure, oldest first."""
    held: str | None

    @property
    def macro_f1(self) -> float | None:
        return macro_f1_if_uneven(self.step.scores)

    @cached_property
    def warnings(self) -> list[str]:
        return list(filter(None, (*self.step.training.warnings, unpredicted_warning(self.step.scores))))

    @cached_property
    def weakest(self) -> tuple[str, LabelScore] | None:
        tested = (item for item in self.step.by_label.items() if item[1].rows)
        return min(tested, key=lambda item: (item[1].recall, -item[1].rows), default=None)

    @property
    def fell_from(self) -> Learned | None:
        best = max(reversed(self.earlier), key=lambda version: version.score, default=None)
        return best if best and best.score - self.score >= FALL else None

    @property
    def reads(self) -> list[Influence]:
        """The older prompts that it attends to in fact, the most open first. Without gates, that is all of them."""
        older = (one for one in self.step.training.influences[:-1] if one.gate is None or one.gate > SHUT)
        return sorted(older, key=lambda one: (one.gate or 0, one.weight), reverse=True)

    @cached_property
    def concerns(self) -> list[str]:
        found = []
        if best := self.fell_from:
            rows = "the same test rows" if best.test.sha256 == self.step.data["test"] else "other test rows"
            found.append(f"It fell from {best.score:.3f} at revision {best.revision} to {self.score:.3f}, on {rows}.")
        if self.step.scores.score - self.score >= FALL:
            found.append(
                f"Run again, it scores {self.score:.3f}, and scored {self.step.scores.score:.3f} when learned."
            )
        if forced := self.step.forced:
            found.append(f"{forced.by} forced it over the gate. {forced.objection}")
        if self.held:
            found.append(f"An arrival is held. {self.held}")
        for label, own in [self.weakest] if self.weakest else []:
            if own.rows >= WEAK_ROWS and own.precision is not None and (own.recall or 0) < WEAK_RECALL:
                found.append(f"It finds {own.recall:.0%} of the {own.rows:,} test rows of {label!r}.")
        return found + self.warnings


def live_tasks(store: Store, head: Revision, held: dict[str, str]) -> list[LiveTask]:
    tasks = []
    for learned in head.live:
        step, check = head.objects.load(learned.step, Step), head.checks[learned.task]
        after = head.objects.load(step.parent, Step).task if step.parent else None
        made, earlier = history.provenance(learned.step, step), _earlier(store, learned, step.scores.metric)
        tasks.append(LiveTask(made, learned.revision, check.score, check.revision, after, earlier, held.get(step.task)))
    return tasks


def _earlier(store: Store, version: Learned, metric: str) -> tuple[Learned, ...]:
    found: list[Learned] = []
    while len(found) < TREND and (before := store.revision(version.revision - 1).tasks.get(version.task)):
        if store.objects.load(before.step, Step).scores.metric != metric:
            break
        found.append(version := before)
    return tuple(reversed(found))
