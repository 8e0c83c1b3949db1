"""Drains the inbox in order. Any number of these may run on one store, and any may die at any point."""

from collections.abc import Callable
from functools import cached_property

from qtuning.errors import DataError, TrainingError
from qtuning.operations.holds import hold_reason
from qtuning.operations.inbox import Pending, pending
from qtuning.operations.ingest.attempts import FileMarks, Marks, attempt
from qtuning.operations.ingest.due import due_for_check
from qtuning.operations.ingest.gate import through_gate
from qtuning.operations.ingest.job import Job
from qtuning.operations.ingest.outcomes import hold, publish, skip
from qtuning.operations.ingest.stages import Stages
from qtuning.results import Outcome
from qtuning.store.revision import Revision
from qtuning.store.schema import Step


class Ingestion(Stages):
    @cached_property
    def marks(self) -> Marks:
        return FileMarks(self.workspace)

    def drain(self, on_outcome: Callable[[Outcome], None] | None = None) -> list[Outcome]:
        """The caller holds the workspace's `ingest` lock."""
        outcomes = []
        while turn := self.take():
            if outcome := self._process(*turn):
                self.marks.clear(str(outcome.arrival))
                outcomes.append(outcome)
                if on_outcome:
                    on_outcome(outcome)
        return outcomes

    def take(self) -> tuple[Revision, Pending] | None:
        head = self.workspace.head()
        item = next(pending(self.workspace.store, head), None)
        return (head, item) if item else None

    def publish(self, job: Job, step: Step) -> Outcome | None:
        return publish(self.workspace, job, step)

    def hold(self, head: Revision, item: Pending, reason: str) -> Outcome | None:
        return hold(self.workspace, head, item, reason, self.flow_run)

    def skip(self, head: Revision, item: Pending) -> Outcome | None:
        return skip(self.workspace, head, item, self.flow_run)

    def _process(self, head: Revision, item: Pending) -> Outcome | None:
        """An error in the arrival's data or training holds it. Any other error ends the run and leaves it waiting."""
        try:
            if item.arrival is None:
                raise DataError("Its record in the inbox is damaged. Run `qtuning verify`.")
            with attempt(self.marks, str(item.number)):
                if job := self.job(head, item.arrival):
                    step = self.evaluate(job, self.learn(job), self.recheck(job, due_for_check(job)))
                    step = through_gate(self.workspace, job, step)
        except (DataError, TrainingError) as error:
            return self.hold(head, item, hold_reason(item, error))
        return self.publish(job, step) if job else self.skip(head, item)
