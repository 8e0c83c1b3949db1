"""What one training run is given."""

from collections.abc import Callable
from dataclasses import dataclass

from qtuning.errors import DataError, SettingError
from qtuning.operations.configuring import settings_with
from qtuning.settings import Settings
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Data, Learned, Step

Progress = Callable[[str, int, int], None]
"""Told the task, the optimiser steps done and the steps planned."""


@dataclass(frozen=True)
class Job:
    revision: Revision
    arrival: Arrival
    data: Data
    settings: Settings
    parent: Ref | None
    position: int
    before: Ref | None

    @classmethod
    def on(cls, revision: Revision, arrival: Arrival) -> "Job":
        """Learns the arrival on top of the revision."""
        if arrival.data is None:
            raise DataError(arrival.error)
        try:
            settings = settings_with(revision, arrival.settings)
        except SettingError as error:
            raise DataError(f"Its settings do not fit the stream's: {error}") from error
        state = revision.state
        return cls(revision, arrival, arrival.data, settings, state.tip, state.position + 1, state.memory)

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
        test_rows=step.scores.rows,
        score=step.scores.score,
        untuned_score=step.untuned_score,
    )


def tip_at(ref: Ref | None, step: Step | None) -> dict[str, Ref | int | None]:
    """The changes to the state that make this step the last one."""
    if step is None:
        return {"tip": None, "position": 0, "memory": None, "queue_rows": 0}
    return {
        "tip": ref,
        "position": step.position,
        "memory": step.training.memory,
        "queue_rows": step.training.queue_rows,
    }
