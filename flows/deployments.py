"""Describes the deployments, and registers them with the user's Prefect API."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas import StateType
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.schedules import Cron, Interval, Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from qtuning.errors import InputError, NotFoundError, QTuningError
from qtuning.flows import deployed, events
from qtuning.flows.deployed import Watched
from qtuning.flows.launcher import require_api
from qtuning.flows.liveness import HEARTBEAT_SECONDS, crash_the_dead, find_runs
from qtuning.operations.watch.locations import open_watched, require_outside
from qtuning.operations.watch.repository import Repository
from qtuning.workspace.workspace import Workspace

SLOTS = 6
"""Runs of a stream's ingest deployment at a time: one at work, one that waits, and spares that end dead workers' runs.

The limit is on a work queue, which the server counts from its database. A deployment's own concurrency limit is a lease
that the server keeps in memory by default, and a run is cancelled when a restart has lost its lease.
"""


@dataclass(frozen=True)
class Pool:
    name: str
    job_variables: Mapping[str, Any]


def schedule_of(every: timedelta, cron: str | None) -> Schedule:
    try:
        return Cron(cron) if cron is not None else Interval(every)
    except ValueError as error:
        raise InputError(f"{cron!r} is not a cron schedule. Give five fields, as in '*/10 * * * *'.") from error


def watched(workspace: Workspace, location: str, repo: str | None, rev: str | None, settle: float) -> Watched:
    """The source as a flow parameter. Local paths become absolute, since a run starts in another folder."""
    source = open_watched(location, repo, rev)
    if isinstance(source, Repository):
        return Watched(location=location, repo=source.url, rev=rev, settle=settle)
    require_outside(source, workspace)
    return Watched(location=source.location, settle=settle)


def deployment_name(store: str) -> str:
    """The last word of the store's URL other than "store", and a hash that tells streams apart."""
    words = [word for word in re.findall(r"[\w.-]+", store, re.ASCII) if word != "store"]
    return "-".join([*words[-1:], events.stream_id(store)[:6]])


def describe(flow: Flow[..., Any], name: str, parameters: dict[str, Any], **options: Any) -> RunnerDeployment:
    """A deployment that names its flow by module path, so a worker needs only qtuning installed."""
    return RunnerDeployment.from_flow(
        flow, name, parameters=parameters, entrypoint_type=EntrypointType.MODULE_PATH, tags=["qtuning"], **options
    )


def on_arrival(store: str) -> DeploymentEventTrigger:
    return DeploymentEventTrigger(expect={events.ARRIVED}, match={"prefect.resource.id": events.resource_id(store)})


def deploy(
    store: str, source: Watched | None, schedule: Schedule, pool: Pool, gpu_pool: Pool | None, machine: dict[str, Any]
) -> list[dict[str, str]]:
    """Registers a stream's deployments, and returns each one's name, id and pool. `machine` is the trainer's."""
    if not get_current_settings().api.url:
        raise InputError("deploy needs a Prefect server or Prefect Cloud. Set PREFECT_API_URL, or use `qtuning watch`.")
    require_api()
    for each in filter(None, (pool, gpu_pool)):
        _require_pool(each.name, each.job_variables)
    name, made = deployment_name(store), list[str]()

    def apply(flow: Flow[..., Any], on: Pool, parameters: dict[str, Any], **options: Any) -> dict[str, str]:
        environment = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS), **on.job_variables.get("env", {})}
        placed = {"work_pool_name": on.name, "job_variables": {**on.job_variables, "env": environment}}
        deployment = describe(flow, name, {"store": store, **parameters}, **placed, **options)
        try:
            made.append(deployment.full_name)
            return {"name": deployment.full_name, "id": str(deployment.apply()), "pool": on.name}
        except (DeploymentApplyError, PrefectHTTPStatusError) as error:
            raise QTuningError(_refusal(error, made, 3 + bool(gpu_pool))) from error

    trainers = [apply(deployed.train, gpu_pool, {"machine": machine})] if gpu_pool else []
    ingest = apply(
        deployed.ingest,
        pool,
        {
            "source": source and source.model_dump(),
            "trainer": trainers[0]["name"] if trainers else None,
            "machine": {} if trainers else machine,
        },
        schedule=schedule,
        triggers=[on_arrival(store)],
        work_queue_name=f"qtuning-{name}",
    )
    _limit_runs(ingest["id"], pool.name, f"qtuning-{name}")
    return [ingest, *trainers, apply(deployed.rollback, pool, {}), apply(deployed.verify, pool, {})]


def _limit_runs(deployment: str, pool: str, queue: str) -> None:
    """Limits the work queue, and frees the slots that dead runs hold in it."""
    with get_client(sync_client=True) as client:
        client.update_work_queue(client.read_work_queue_by_name(queue, pool).id, concurrency_limit=SLOTS)
    claimed = find_runs(StateType.PENDING, StateType.RUNNING, deployment_id={"any_": [deployment]})
    if len(claimed) >= SLOTS:
        crash_the_dead(claimed, look_twice=False)


def _refusal(error: Exception, names: list[str], needed: int) -> str:
    """Explains why Prefect refused a deployment. At a plan's limit, Cloud's 403 reaches us without its message."""
    causes: list[BaseException] = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    answer = next((cause.response for cause in causes if isinstance(cause, PrefectHTTPStatusError)), None)
    said = f"{answer.status_code}, {answer.text[:300]}" if answer else str(error)
    advice = f" A stream needs {needed} deployments and an automation: free some, or use `qtuning watch`."
    kept = f" Registered so far: {', '.join(names[:-1])}." * (len(names) > 1)
    limited = bool(re.search("maximum|limit", said, re.I))
    return f"Prefect refused the deployment {names[-1]} ({said}).{advice * limited}{kept}"


def _require_pool(name: str, variables: Mapping[str, Any]) -> None:
    with get_client(sync_client=True) as client:
        try:
            pool = client.read_work_pool(name)
        except ObjectNotFound as error:
            raise NotFoundError(
                f"There is no work pool {name!r}. Make it with `prefect work-pool create`. If your plan of Prefect "
                "Cloud allows no pool of your own, use `qtuning watch`, which needs none."
            ) from error
    if pool.is_managed_pool and "pip_packages" not in variables:
        raise InputError(
            f"{name} is a managed pool, whose image has no qtuning. Name it in the job variable pip_packages, or use "
            "a pool with workers of your own."
        )
