"""The inputs of one training step."""

from collections.abc import Callable
from dataclasses import dataclass

from qtuning.operations.breakdown import commonest_score
from qtuning.operations.configuration import arrival_settings
from qtuning.records import Edit
from qtuning.settings import Settings
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Data, Learned, Step

Progress = Callable[[str, int, int], None]
"""Told the task, the updates done and the updates planned."""


@dataclass(frozen=True)
class Job:
    revision: Revision
    arrival: Arrival
    data: Data
    settings: Settings
    parent: Ref | None
    position: int
    before: Ref | None
    edit: Edit | None = None

    @classmethod
    def on(cls, revision: Revision, arrival: Arrival, merged: tuple[Data, Edit | None]) -> "Job":
        """Learns the `merged` rows of the arrival on top of the revision."""
        data, edit = merged
        settings, state = arrival_settings(revision, arrival.number, (edit or arrival).settings), revision.state
        return cls(revision, arrival, data, settings, state.tip, state.position + 1, state.memory, edit)

    @property
    def task(self) -> str:
        return self.arrival.task


def learned_by(ref: Ref, step: Step, revision: int) -> Learned:
    return Learned(
        task=step.task,
        arrival=step.arrival,
        revision=revision,
        step=ref,
        snapshot=step.training.snapshot,
        test=step.data.test,
        test_rows=0 if step.scores.estimated else step.scores.rows,
        estimated=step.scores.estimated,
        score=step.scores.score,
        untuned_score=step.untuned_score,
        commonest_score=commonest_score(step.scores),
    )


def tip_at(ref: Ref | None, step: Step | None) -> dict[str, Ref | int | None]:
    """The changes to the state that make this step the last one."""
    values = (step.position, step.training.memory, step.training.queue_rows) if step else (0, None, 0)
    return {"tip": ref, **dict(zip(("position", "memory", "queue_rows"), values, strict=True))}
