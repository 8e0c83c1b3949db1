"""The flow that drains the inbox, with each stage as a Prefect task."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from prefect import State, flow
from prefect.runtime import flow_run

from qtuning.flows import fanning
from qtuning.flows.reporting import Reporter, final_state
from qtuning.flows.retrying import one_at_a_time, stage
from qtuning.operations.inbox import Pending
from qtuning.operations.ingesting import Ingestion
from qtuning.operations.jobs import Job, Progress
from qtuning.operations.workspace import Workspace
from qtuning.records import Eviction
from qtuning.results import Outcome
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned, Step, Training


class FlowIngestion(Ingestion):
    def __init__(self, workspace: Workspace, progress: Progress | None = None, *, shown: bool = True) -> None:
        """Make it inside a flow run. `shown` is False on a scratch server, where nobody can look."""
        super().__init__(workspace, progress, flow_run.get_id())
        self.reporter = Reporter(workspace.store.url) if shown else None
        self.cluster = fanning.cluster_runner()

    def drain(self, on_outcome: Callable[[Outcome], None] | None = None) -> list[Outcome]:
        def report(outcome: Outcome) -> None:
            if self.reporter:
                self.reporter.ended(outcome)
            if on_outcome:
                on_outcome(outcome)

        return super().drain(report)

    @stage(name="take", task_run_name="take the next arrival")
    def take(self) -> tuple[Revision, Pending] | None:
        turn = super().take()
        if turn and self.reporter:
            self.reporter.began(turn[1].task)
        return turn

    @stage(name="pull", task_run_name="pull {job.task}")
    def pull(self, job: Job) -> dict[str, pa.Table]:
        return super().pull(job)

    @stage(name="de-q", task_run_name="make room for {job.task}")
    def make_room(self, job: Job) -> tuple[bytes | None, Eviction | None]:
        return super().make_room(job)

    @stage(name="train", task_run_name="train {job.task}")
    def train(self, job: Job, tables: dict[str, pa.Table], memory: bytes | None, eviction: Eviction | None) -> Training:
        return super().train(job, tables, memory, eviction)

    def recheck(self, job: Job, earlier: Sequence[Learned]) -> dict[str, float]:
        return fanning.recheck(self.workspace, job, earlier, self.cluster)

    @stage(name="evaluate", task_run_name="evaluate {job.task}")
    def evaluate(self, job: Job, training: Training, rechecked: dict[str, float]) -> Step:
        return super().evaluate(job, training, rechecked)

    @stage(name="publish", task_run_name="publish {job.task}")
    def publish(self, job: Job, step: Step) -> Outcome | None:
        return super().publish(job, step)

    @stage(name="hold", task_run_name="hold {item.task}")
    def hold(self, head: Revision, item: Pending, reason: str) -> Outcome | None:
        return super().hold(head, item, reason)


def run_ingest(
    workspace: Workspace, progress: Progress | None, on_outcome: Callable[[Outcome], None] | None, *, shown: bool = True
) -> list[Outcome]:
    """A held arrival fails the flow run, and is still only an outcome to the caller."""
    ended: list[list[Outcome]] = []

    @flow(name="qtuning-ingest", persist_result=False, task_runner=one_at_a_time())
    def ingest(store: str) -> State[Any]:
        ended.append(FlowIngestion(workspace, progress, shown=shown).drain(on_outcome))
        return final_state(ended[0])

    state = ingest(workspace.store.url, return_state=True)
    if not ended:
        state.result()
    return ended[0]
