"""What one step is given."""

from collections.abc import Callable
from dataclasses import dataclass

from qtuning.errors import DataError, NewerFormatError, SettingError
from qtuning.models.compatibility import resolve_settings
from qtuning.settings import Settings
from qtuning.settings.keys import changed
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

    @classmethod
    def on(cls, revision: Revision, arrival: Arrival) -> "Job":
        """Learns the arrival on top of the revision."""
        if arrival.data is None:
            raise DataError(arrival.error)
        try:
            asked = changed(revision.state.settings, arrival.settings)
        except SettingError as error:  # The release that added it knew them, so it is not the arrival's fault.
            raise NewerFormatError(f"Arrival {arrival.number} is from a later release. Upgrade qtuning.") from error
        try:
            settings = resolve_settings(revision.state.model, asked)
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
    values = (step.position, step.training.memory, step.training.queue_rows) if step else (0, None, 0)
    return {"tip": ref, **dict(zip(("position", "memory", "queue_rows"), values, strict=True))}
