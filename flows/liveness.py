"""Tells a live flow run from one whose worker died, which Prefect goes on showing as running."""

import contextvars
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runtime import flow_run
from prefect.states import Crashed

from qtuning.flows.events import stream_id
from qtuning.workspace.workspace import Workspace

PULSE = "qtuning.pulse"
BEAT_SECONDS = 10.0
SILENCE_SECONDS = 60.0
START_SECONDS = 300.0
"""How long a run that a worker has claimed may take to start."""
POLL_SECONDS = 2.0


def this_run() -> UUID:
    return UUID(flow_run.get_id())


@contextmanager
def pulse() -> Iterator[None]:
    """Keeps the time in a label of the current flow run."""
    run, ended = this_run(), threading.Event()

    def beat() -> None:
        while not ended.wait(BEAT_SECONDS):
            with suppress(httpx.HTTPError, RuntimeError):
                get_client(sync_client=True).update_flow_run_labels(run, {PULSE: int(time.time())})

    threading.Thread(target=contextvars.copy_context().run, args=[beat], daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def crash_if_dead(run: FlowRun) -> bool:
    """A crashed run gives up its concurrency slot. To be wrong costs only work done twice: one run publishes."""
    if run.state is None or not (run.state.is_pending() or run.state.is_running()):
        return False
    last_sign = max(run.state.timestamp.timestamp(), float(run.labels.get(PULSE, 0)))
    patience = SILENCE_SECONDS if run.state.is_running() else START_SECONDS
    if time.time() - last_sign < patience:
        return False
    message = f"It gave no sign of life for {patience:.0f} seconds, so its worker is taken to be dead."
    get_client(sync_client=True).set_flow_run_state(run.id, Crashed(message=message))
    return True


def find_runs(*states: StateType, **conditions: Any) -> list[FlowRun]:
    matching = FlowRunFilter.model_validate({"state": {"type": {"any_": states}}, **conditions})
    return get_client(sync_client=True).read_flow_runs(flow_run_filter=matching)


def live_siblings() -> list[FlowRun]:
    """The runs of this deployment that began before this one, and are alive. The dead ones are marked as crashed."""
    me = get_client(sync_client=True).read_flow_run(this_run())
    if me.deployment_id is None:
        return []
    runs = find_runs(StateType.RUNNING, deployment_id={"any_": [me.deployment_id]})
    return [run for run in runs if (run.start_time, run.id) < (me.start_time, me.id) and not crash_if_dead(run)]


def take_turn() -> bool:
    """One run works and one waits. Any other has nothing to add: the one that waits will see all that it would."""
    if len(ahead := live_siblings()) > 1:
        return False
    if ahead:
        get_run_logger().info("Waiting for the run %s.", ahead[0].name)
    while ahead:
        time.sleep(POLL_SECONDS)
        ahead = live_siblings()
    return True


class RunMarks:
    """Marks as tags on flow runs, for workers that keep no disk from one run to the next."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def tag(self, work: str) -> str:
        """It names the head, so that the revision which `qtuning retry` writes starts the count again."""
        seen = self.workspace.guard.seen()
        return f"qtuning:{stream_id(self.workspace.store.url)}:{work}@{seen[0] if seen else 0}"

    def deaths(self, work: str) -> int:
        return len(find_runs(StateType.CRASHED, StateType.FAILED, tags={"all_": [self.tag(work)]}))

    def mark(self, work: str) -> None:
        self._retag(self.tag(work))

    def unmark(self, work: str) -> None:
        self._retag()

    def clear(self, work: str) -> None:
        """The revision that answered the work has done that."""

    def _retag(self, *marks: str) -> None:
        client, run = get_client(sync_client=True), this_run()
        others = [tag for tag in client.read_flow_run(run).tags if not tag.startswith("qtuning:")]
        client.update_flow_run(run, tags=[*others, *marks])
