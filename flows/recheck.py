"""Runs the earlier tasks again through Prefect's task runner, which may be a Dask or Ray cluster."""

import os
import pkgutil
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from prefect import flow
from prefect.task_runners import TaskRunner

from qtuning.errors import SettingError
from qtuning.flows.redaction import restoring
from qtuning.flows.reporter import listed
from qtuning.flows.stage import as_task
from qtuning.operations.ingest.job import Job
from qtuning.operations.scoring import rescore
from qtuning.store.schema import Learned
from qtuning.workspace.workspace import Workspace, scratch_workspace

RUNNERS = {"dask": "prefect_dask:DaskTaskRunner", "ray": "prefect_ray:RayTaskRunner"}
TASK_RUNS = 16
"""More tasks than this share their task runs, so that Prefect's cost for an arrival does not grow with the stream."""

_workspaces: dict[str, Workspace] = {}
"""By store, so that the task runs of one process share one loaded model."""
_until_exit = ExitStack()


def cluster_runner() -> TaskRunner[Any] | None:
    """The runner that QTUNING_TASK_RUNNER names: `dask` or `ray`, or either followed by `=ADDRESS`."""
    name, _, address = os.environ.get("QTUNING_TASK_RUNNER", "").partition("=")
    if not name:
        return None
    if name not in RUNNERS:
        raise SettingError(f"QTUNING_TASK_RUNNER cannot be {name!r}. Give dask or ray, or dask=ADDRESS or ray=ADDRESS.")
    try:
        runner: TaskRunner[Any] = pkgutil.resolve_name(RUNNERS[name])(address=address or None)
    except ImportError as error:
        raise SettingError(f"QTUNING_TASK_RUNNER={name} needs prefect-{name}. Install it with pip.") from error
    return runner


def recheck(
    workspace: Workspace, job: Job, earlier: Sequence[Learned], runner: TaskRunner[Any] | None
) -> dict[str, float]:
    """Scores the earlier tasks on `runner`, or without one on the calling flow's own task runner."""
    store, names = workspace.store.url, [task.task for task in earlier]
    if runner and names:
        spread = evaluate.with_options(task_runner=runner, flow_run_name=f"evaluate the tasks before {job.task}")
        return restoring(spread)(store, job.revision.number, names)
    _workspaces[store] = workspace
    try:
        return restoring(_fan_out)(store, job.revision.number, names)
    finally:
        _workspaces.pop(store, None)


@flow(name="qtuning-evaluate", persist_result=False, log_prints=False)
def evaluate(store: str, revision: int, tasks: list[str]) -> dict[str, float]:
    return _fan_out(store, revision, tasks)


def _fan_out(store: str, revision: int, tasks: list[str]) -> dict[str, float]:
    shares = [tasks[first::TASK_RUNS] for first in range(min(len(tasks), TASK_RUNS))]
    futures = [_score_task.submit(store, revision, share) for share in shares]
    for future in futures:
        future.wait()
    return {task: score for future in futures for task, score in future.result().items()}


def _run_name(parameters: dict[str, Any]) -> str:
    return f"recheck {listed(parameters['tasks'])}"


def _score(store: str, revision: int, tasks: list[str]) -> dict[str, float]:
    """Scores tasks at a revision. It takes plain values and reads the rest from the store, so it can run anywhere."""
    workspace = workspace_for(store)
    at = workspace.store.revision(revision)
    return rescore(workspace, at, [at.tasks[name] for name in tasks])


_score_task = as_task(_score, "recheck", _run_name)


def workspace_for(store: str) -> Workspace:
    if store not in _workspaces:
        _workspaces[store] = _until_exit.enter_context(scratch_workspace(store))
    return _workspaces[store]
