"""The flow that drains the inbox, with each stage as a Prefect task."""

from collections.abc import Callable, Sequence
from typing import Any

from prefect import State, flow
from prefect.runtime import flow_run

from qtuning.flows.recheck import cluster_runner, recheck
from qtuning.flows.reporter import Reporter, final_state
from qtuning.flows.stage import one_at_a_time, stage
from qtuning.operations.inbox import Pending
from qtuning.operations.ingest.ingestion import Ingestion
from qtuning.operations.ingest.job import Job, Progress
from qtuning.results import Outcome
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned
from qtuning.workspace.workspace import Workspace


class FlowIngestion(Ingestion):
    merge = stage(Ingestion.merge, name="merge", task_run_name="merge the rows of {arrival.task}")
    pull = stage(Ingestion.pull, name="pull", task_run_name="pull {job.task}")
    make_room = stage(Ingestion.make_room, name="de-q", task_run_name="make room for {job.task}")
    train = stage(Ingestion.train, name="train", task_run_name="train {job.task}")
    evaluate = stage(Ingestion.evaluate, name="evaluate", task_run_name="evaluate {job.task}")
    publish = stage(Ingestion.publish, name="publish", task_run_name="publish {job.task}")
    hold = stage(Ingestion.hold, name="hold", task_run_name="hold {item.task}")
    skip = stage(Ingestion.skip, name="skip", task_run_name="skip {item.task}")

    def __init__(self, workspace: Workspace, progress: Progress | None = None, *, shown: bool = True) -> None:
        """Make it inside a flow run. `shown` is False on a scratch server, where nobody can look."""
        super().__init__(workspace, progress, flow_run.get_id())
        self.reporter = Reporter(workspace.store.url) if shown else None
        self.cluster = cluster_runner()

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

    def recheck(self, job: Job, earlier: Sequence[Learned]) -> dict[str, float]:
        return recheck(self.workspace, job, earlier, self.cluster)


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
