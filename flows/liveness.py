"""Ends the runs of dead workers, and lets the runs of one deployment take turns.

Prefect sends a heartbeat event for each running flow, but goes on showing a run as running when those stop.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Crashed

from qtuning.flows.internals import delete_unclaimed, has_heartbeat

HEARTBEAT_SECONDS = 30
"""The interval between a deployed run's heartbeats. It is the shortest that Prefect allows."""
START_SECONDS = 300.0
"""How long a run that a worker has claimed may take to start."""
POLL_SECONDS = 2.0


def this_run() -> UUID:
    return UUID(flow_run.get_id())


def find_runs(*states: StateType, **conditions: Any) -> list[FlowRun]:
    matching = FlowRunFilter.model_validate({"state": {"type": {"any_": states}}, **conditions})
    return get_client(sync_client=True).read_flow_runs(flow_run_filter=matching)


def silence_seconds() -> float:
    """The time that two heartbeats take."""
    return 2 * (get_current_settings().flows.heartbeat_frequency or START_SECONDS)


def is_silent(run: FlowRun) -> bool:
    """Whether a running flow has missed two heartbeats, or a claimed one has not started in time."""
    if run.state is None or not (run.state.is_pending() or run.state.is_running()):
        return False
    since = time.time() - (silence_seconds() if run.state.is_running() else START_SECONDS)
    if run.state.timestamp.timestamp() > since:
        return False
    return not has_heartbeat(get_client(sync_client=True), str(run.id), datetime.fromtimestamp(since, UTC))


def crash_the_dead(runs: list[FlowRun], *, look_twice: bool = True) -> list[FlowRun]:
    """Marks the silent runs as crashed, which frees their slots, and returns the others.

    A server that was down has missed every run's heartbeats, so the silent ones get the time for two more. Taking a
    live run for dead only means that work is done twice, since just one run can publish it.
    """
    client, dead = get_client(sync_client=True), [run for run in runs if is_silent(run)]
    if dead and look_twice:
        time.sleep(silence_seconds())
        dead = [run for run in dead if is_silent(client.read_flow_run(run.id))]
    for run in dead:
        client.set_flow_run_state(run.id, Crashed(message="Its heartbeats stopped, so its worker is taken to be dead."))
    return [run for run in runs if run not in dead]


def runs_ahead(*, look_twice: bool = True) -> list[FlowRun]:
    """The live runs of this deployment that started before this one. Dead ones are marked as crashed."""
    me = get_client(sync_client=True).read_flow_run(this_run())
    if me.deployment_id is None:
        return []
    claimed = find_runs(StateType.PENDING, StateType.RUNNING, deployment_id={"any_": [me.deployment_id]})
    live = crash_the_dead([run for run in claimed if run.id != me.id], look_twice=look_twice)
    return [run for run in live if run.start_time and (run.start_time, run.id) < (me.start_time, me.id)]


def take_turn() -> bool:
    """Waits for the run at work. Returns False if another already waits, since that one will see all that is new."""
    if deployment := get_client(sync_client=True).read_flow_run(this_run()).deployment_id:
        with suppress(httpx.HTTPStatusError):  # A worker's key may lack the right to delete runs.
            drop_late_ticks(deployment)
    if len(ahead := runs_ahead()) > 1:
        return False
    if ahead:
        get_run_logger().info("Waiting for the run %s.", ahead[0].name)
    while ahead:
        time.sleep(POLL_SECONDS)
        ahead = runs_ahead()
    return True


def drop_late_ticks(deployment: UUID) -> None:
    """Deletes all but one of the runs that are due. That one will see all that the others would have."""
    # Not the runner's own query: that one also writes, and would compete with the deletion for SQLite's lock.
    ours = {"deployment_id": {"any_": [deployment]}, "next_scheduled_start_time": {"before_": datetime.now(UTC)}}
    due = find_runs(StateType.SCHEDULED, **ours)
    due.sort(key=lambda run: str(run.next_scheduled_start_time))
    if late := [str(run.id) for run in due[1:] if run.parameters == due[0].parameters]:
        delete_unclaimed(get_client(sync_client=True), late)
