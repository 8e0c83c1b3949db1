"""The flow that drains the inbox, with each stage as a Prefect task."""

from collections.abc import Callable, Sequence
from typing import Any

from prefect import State, flow
from prefect.runtime import flow_run
from prefect.states import Failed

from qtuning.errors import QTuningError
from qtuning.flows.recheck import cluster_runner, recheck
from qtuning.flows.redaction import safe_message
from qtuning.flows.reporter import HELD, Reporter, final_state
from qtuning.flows.stage import one_at_a_time, stage
from qtuning.lineage.view import copy_to_remote
from qtuning.operations.inbox import Pending
from qtuning.operations.ingest.ingestion import Ingestion
from qtuning.operations.ingest.job import Job, Progress
from qtuning.results import Outcome
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned
from qtuning.workspace.workspace import Workspace


class FlowIngestion(Ingestion):
    merge = stage("merge", "merge the rows of {arrival.task}")(Ingestion.merge)
    pull = stage("pull", "pull {job.task}")(Ingestion.pull)
    make_room = stage("de-q", "make room for {job.task}")(Ingestion.make_room)
    train = stage("train", "train {job.task}")(Ingestion.train)
    evaluate = stage("evaluate", "evaluate {job.task}")(Ingestion.evaluate)
    publish = stage("publish", "publish {job.task}")(Ingestion.publish)
    hold = stage("hold", "hold {item.task}")(Ingestion.hold)
    skip = stage("skip", "skip {item.task}")(Ingestion.skip)

    def __init__(self, workspace: Workspace, progress: Progress | None = None, *, shown: bool = True) -> None:
        """Needs a running flow. With `shown` False no names, artifacts or events are sent, as nobody could see them."""
        super().__init__(workspace, progress, flow_run.get_id())
        self.reporter = Reporter(workspace.store.url) if shown else None
        self.cluster = cluster_runner()

    def drain(self, on_outcome: Callable[[Outcome], None] | None = None) -> list[Outcome]:
        def report(outcome: Outcome) -> None:
            if outcome.kind == "learn":
                _share(self.workspace, outcome.revision)
            if self.reporter:
                self.reporter.ended(outcome)
            if on_outcome:
                on_outcome(outcome)

        return super().drain(report)

    @stage("take", "take the next arrival")
    def take(self) -> tuple[Revision, Pending] | None:
        turn = super().take()
        if turn and self.reporter:
            self.reporter.began(turn[1].task)
        return turn

    def recheck(self, job: Job, earlier: Sequence[Learned]) -> dict[str, float]:
        return recheck(self.workspace, job, earlier, self.cluster)


@stage("share", "copy revision {revision} to the DVC remote")
def _share(workspace: Workspace, revision: int) -> None:
    copy_to_remote(workspace.store, workspace.store.revision(revision))


def run_ingest(
    workspace: Workspace, progress: Progress | None, on_outcome: Callable[[Outcome], None] | None, *, shown: bool = True
) -> list[Outcome]:
    """Drains the inbox in one flow run. A held arrival fails that run, but is only an outcome to the caller."""
    outcomes: list[Outcome] = []
    errors: list[Exception] = []

    @flow(name="qtuning-ingest", persist_result=False, log_prints=False, task_runner=one_at_a_time())
    def ingest(store: str) -> State[Any]:
        try:
            outcomes.extend(FlowIngestion(workspace, progress, shown=shown).drain(on_outcome))
        except Exception as error:
            errors.append(error)
            return Failed(message=safe_message(error))
        return final_state(outcomes)

    state = ingest(workspace.store.url, return_state=True)
    if errors:
        raise errors[0]
    if state.name != HELD and not state.is_completed():
        raise QTuningError(f"Prefect ended the flow run as {state.name}. {state.message or ''}".strip())
    return outcomes
