"""The flow that drains the inbox, with each stage as a Prefect task."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from prefect import State, flow, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from qtuning.errors import StoreUnavailableError
from qtuning.operations.inbox import Pending
from qtuning.operations.ingesting import Ingestion
from qtuning.operations.jobs import Job, Progress
from qtuning.operations.workspace import Workspace
from qtuning.records import Eviction
from qtuning.results import Outcome
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned, Step, Training


def _store_was_unavailable(_task: Any, _run: Any, state: State[Any]) -> bool:
    """The one failure that a retry can help."""
    return isinstance(state.data, StoreUnavailableError)


stage = partial(
    task,
    retries=3,
    retry_delay_seconds=[1, 4, 16],
    retry_condition_fn=_store_was_unavailable,
    # The store is the record and the cache. Prefect keeps no copy of anyone's rows.
    cache_policy=NO_CACHE,
    persist_result=False,
)


class FlowIngestion(Ingestion):
    @stage(name="take", task_run_name="take the next arrival")
    def take(self) -> tuple[Revision, Pending] | None:
        return super().take()

    @stage(name="pull", task_run_name="pull {job.task}")
    def pull(self, job: Job) -> dict[str, pa.Table]:
        return super().pull(job)

    @stage(name="de-q", task_run_name="make room for {job.task}")
    def make_room(self, job: Job) -> tuple[bytes | None, Eviction | None]:
        return super().make_room(job)

    @stage(name="train", task_run_name="train {job.task}")
    def train(self, job: Job, tables: dict[str, pa.Table], memory: bytes | None, eviction: Eviction | None) -> Training:
        return super().train(job, tables, memory, eviction)

    @stage(name="recheck", task_run_name="evaluate the tasks before {job.task}")
    def recheck(self, job: Job, earlier: Sequence[Learned]) -> dict[str, float]:
        return super().recheck(job, earlier)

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
    workspace: Workspace, progress: Progress | None, on_outcome: Callable[[Outcome], None] | None
) -> list[Outcome]:
    @flow(name="qtuning-ingest", persist_result=False)
    def ingest(store: str) -> list[Outcome]:
        return FlowIngestion(workspace, progress, flow_run.get_id()).drain(on_outcome)

    return ingest(workspace.store.url)
