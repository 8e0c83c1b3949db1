"""Serves a deployment on this machine. Each tick is a process of its own, so `watch` outlives one that dies."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from filelock import FileLock, Timeout
from prefect import State, get_client, settings
from prefect.client.schemas import StateType
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Schedule

from qtuning.errors import InputError, QTuningError
from qtuning.flows import deployed
from qtuning.flows.deployed import Watched
from qtuning.flows.deployments import deployment_name, describe, on_arrival
from qtuning.flows.launcher import own_server, quiet_console, require_api
from qtuning.flows.liveness import drop_late_ticks, find_runs
from qtuning.flows.reporter import HELD
from qtuning.operations.watch.locations import open_watched
from qtuning.operations.watch.source import SourceError
from qtuning.store.encoding import sha256
from qtuning.workspace.traces import PREFECT_PASSWORD
from qtuning.workspace.workspace import Workspace

POLL_SECONDS = 5.0


def watch(
    workspace: Workspace,
    source: Watched | None,
    schedule: Schedule,
    *,
    port: int,
    on_ready: Callable[[str, Path | None], None],
    on_failure: Callable[[str], None],
) -> None:
    """Returns after SIGTERM or Ctrl-C.

    `on_ready` is given the address of Prefect's UI and, for a server of our own, the file that holds its password.
    """
    location = _check(workspace, source)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Until the runner handles it.
    # On Ctrl-C asyncio would cancel the runner, which kills its tick before that can say that it did not die.
    signal.signal(signal.SIGINT, lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    name = f"{deployment_name(workspace.store.url)}-{sha256(f'{workspace.root} {location}'.encode())[:6]}"
    parameters = {"workspace": str(workspace.root), "source": source and source.model_dump()}
    triggers = [on_arrival(workspace.store.url)]
    deployment = describe(deployed.watch, name, parameters, schedule=schedule, triggers=triggers)
    poll = min(POLL_SECONDS, schedule.interval.total_seconds() / 2) if schedule.interval else POLL_SECONDS

    home = workspace.private / "prefect" / name
    password = None if settings.get_current_settings().api.url else home / PREFECT_PASSWORD

    async def serve(address: str) -> None:
        runner = Runner(name=name, query_seconds=poll, prefetch_seconds=0, limit=1)
        served = await runner.aadd_deployment(deployment)
        cleanup.callback(_withdraw, served)
        async with get_client() as client:
            await client.create_flow_run_from_deployment(served)
        on_ready(address, password)
        tending = asyncio.create_task(_tend(runner, served, poll, on_failure))
        await runner.start()
        tending.cancel()

    with (
        suppress(KeyboardInterrupt),
        _api(home, port) as address,
        quiet_console(),
        ExitStack() as cleanup,
    ):
        require_api()
        try:
            asyncio.run(serve(address))
        except (httpx.HTTPError, RuntimeError, ExceptionGroup) as error:
            raise QTuningError(f"watch lost Prefect's API at {address} ({error}). Start it again.") from error


def _withdraw(deployment: UUID) -> None:
    """Deletes the deployment with its schedule and automation, if the server is still there. Its runs stay."""
    with suppress(httpx.HTTPError, ObjectNotFound, RuntimeError), get_client(sync_client=True) as client:
        client.delete_deployment(deployment)


async def _tend(runner: Runner, deployment: UUID, poll: float, on_failure: Callable[[str], None]) -> None:
    """Drops late ticks and reports failed ones, until cancelled.

    A request that a busy server refuses is left for the next round, since a back-off would let ticks pile up.
    """
    since = datetime.now(UTC)
    with settings.temporary_settings({settings.PREFECT_CLIENT_MAX_RETRIES: 0}):
        while True:
            with suppress(httpx.HTTPError):
                await asyncio.to_thread(drop_late_ticks, deployment)
            with suppress(httpx.HTTPError):
                for ended, state in await asyncio.to_thread(_failures, deployment, since):
                    since = ended
                    if state.name != HELD and not runner.stopping:
                        on_failure(state.message or "A tick failed.")
            await asyncio.sleep(poll)


def _failures(deployment: UUID, since: datetime) -> list[tuple[datetime, State[Any]]]:
    ours = {"deployment_id": {"any_": [deployment]}, "end_time": {"after_": since}}
    runs = find_runs(StateType.FAILED, StateType.CRASHED, **ours)
    ends = [(run.end_time, run.state) for run in runs if run.state and run.end_time and run.end_time > since]
    return sorted(ends, key=lambda end: end[0])


def _check(workspace: Workspace, source: Watched | None) -> str | None:
    """Raises at once for a bad store, device or source, which would fail every run. Returns the source's location."""
    workspace.head()
    if workspace.machine.device.startswith("cuda"):
        from qtuning.models.loader import choose_device

        choose_device(workspace.machine.device)
    if source is None:
        return None
    opened = open_watched(source.location, source.repo, source.rev)
    try:
        with closing(opened):
            opened.files()
    except SourceError as error:
        raise InputError(str(error)) from error
    return opened.location


@contextmanager
def _api(home: Path, port: int) -> Iterator[str]:
    """Starts our own server if no API is configured, and yields the UI's address. Ticks inherit the settings."""
    current = settings.get_current_settings()
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home / "lock", timeout=0))
        except Timeout as error:
            raise InputError("Another `qtuning watch` has this workspace and source. Stop it first.") from error
        address = current.ui_url
        if not current.api.url:
            try:
                url = stack.enter_context(own_server(home, port))
            except OSError as error:
                if error.filename:
                    raise
                raise InputError(f"The port {port} cannot be used: {error.strerror}. Choose another --port.") from error
            address = url.removesuffix("/api")
        yield str(address)
