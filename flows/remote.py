"""Training as a job of its own. The scheduler starts it and waits, and the result comes back through the store."""

import time
from typing import cast
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.client.schemas import FlowRun, StateType
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound

from qtuning.errors import DataError, QTuningError, TrainingError
from qtuning.flows import liveness
from qtuning.flows.ingest import FlowIngestion
from qtuning.flows.liveness import crash_the_dead, find_runs
from qtuning.flows.run_marks import RunMarks
from qtuning.flows.stage import stage
from qtuning.operations.ingest.attempts import attempt, require_lives
from qtuning.operations.ingest.drafts import Draft, find_draft, save_draft
from qtuning.operations.ingest.job import Job
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Training
from qtuning.workspace.workspace import Workspace


class RemoteIngestion(FlowIngestion):
    def __init__(self, workspace: Workspace, trainer: str) -> None:
        """`trainer` is the training job's deployment, as FLOW/NAME."""
        super().__init__(workspace)
        self.trainer = trainer

    @stage("remote-train", "wait for the job that trains {job.task}")
    def learn(self, job: Job) -> Training:
        marks, work = RunMarks(self.workspace), _work(job.arrival.number)
        tag, ended = marks.tag(work), None
        while not (draft := find_draft(self.workspace.store, job.revision.number, job.arrival.number)):
            if ended and tag not in ended.tags:  # It did not die at work on the arrival, so another would fail alike.
                cause = ended.state and (ended.state.message or ended.state.name)
                raise QTuningError(f"The job that trains {job.task} did not finish, so it still waits. {cause}")
            require_lives(marks, work)
            ended = _wait_for(self._start(job))
        if draft.training is None:
            raise TrainingError(draft.error)
        return draft.training

    def _start(self, job: Job) -> UUID:
        """Starts the training job and returns its run, or that of an equal job which an earlier run left going."""
        try:
            deployment = get_client(sync_client=True).read_deployment_by_name(self.trainer).id
        except ObjectNotFound as error:
            raise QTuningError(f"There is no deployment {self.trainer}. Run `qtuning deploy` again.") from error
        parameters = {"store": self.workspace.store.url, "revision": job.revision.number, "arrival": job.arrival.number}
        unfinished = (StateType.SCHEDULED, StateType.PENDING, StateType.RUNNING)
        for run in find_runs(*unfinished, deployment_id={"any_": [deployment]}):
            if parameters.items() <= run.parameters.items():
                return run.id
        started = run_deployment(deployment, parameters=parameters, flow_run_name=f"train {job.task}", timeout=0)
        return cast(FlowRun, started).id


def train_draft(workspace: Workspace, revision: int, arrival: int) -> Draft:
    """Trains one arrival as the remote job, and leaves the result or the error in the store as a draft."""
    base, record, draft = _read_job(workspace, revision, arrival)
    if draft is None:
        try:
            with attempt(RunMarks(workspace), _work(arrival)):
                stages = FlowIngestion(workspace)
                if (job := stages.job(base, record)) is None:
                    raise DataError(f"Arrival {arrival} changes no row, so there is nothing to train.")
                draft = Draft(training=stages.learn(job))
        except (DataError, TrainingError) as error:
            draft = Draft(error=str(error))
        _hand_back(workspace, revision, arrival, draft)
    return draft


@stage("read", "read arrival {arrival}")
def _read_job(workspace: Workspace, revision: int, arrival: int) -> tuple[Revision, Arrival, Draft | None]:
    store = workspace.store
    base = store.revision(revision)
    workspace.guard.remember(base.entry)
    store.note_erasures(base.entry)
    return base, store.inbox.get(arrival), find_draft(store, revision, arrival)


@stage("hand-back", "hand back arrival {arrival}")
def _hand_back(workspace: Workspace, revision: int, arrival: int, draft: Draft) -> None:
    save_draft(workspace.store, revision, arrival, draft)


def _wait_for(run_id: UUID) -> FlowRun:
    """Returns the run once it has ended or its heartbeats have stopped. It waits for a worker without limit."""
    get_run_logger().info("Waiting for the training job %s.", run_id)
    while True:
        run = get_client(sync_client=True).read_flow_run(run_id)
        if run.state and run.state.is_final():
            return run
        if crash_the_dead([run]):
            time.sleep(liveness.POLL_SECONDS)


def _work(arrival: int) -> str:
    return f"train-{arrival}"
