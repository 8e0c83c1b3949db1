"""Starts the ingest flow from a command: on the user's Prefect server if there is one, else on a scratch server."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from qtuning.errors import QTuningError
from qtuning.flows.local_server import local_server
from qtuning.operations.inbox import pending
from qtuning.operations.ingest.job import Progress
from qtuning.results import Outcome
from qtuning.workspace.workspace import Workspace


def launch_ingest(
    workspace: Workspace, progress: Progress | None, on_outcome: Callable[[Outcome], None] | None
) -> list[Outcome]:
    """An empty inbox starts neither Prefect nor the model."""
    outcomes = []
    with workspace.locked("ingest"):
        head = workspace.head()
        if next(pending(workspace.store, head), None):
            with prefect_api() as is_users:
                workspace.engine(head)  # While a scratch server starts.
                from qtuning.flows.ingest import run_ingest

                require_api()
                with quiet_console():
                    outcomes = run_ingest(workspace, progress, on_outcome, shown=is_users)
    workspace.update_view()
    return outcomes


@contextmanager
def prefect_api() -> Iterator[bool]:
    """Says whether the API is the user's own. It leaves their profile alone, and their settings as they were."""
    from prefect import settings

    if settings.get_current_settings().api.url:
        yield True
        return
    with (
        local_server() as url,
        settings.temporary_settings({settings.PREFECT_API_URL: url, settings.PREFECT_LOGGING_TO_API_ENABLED: False}),
    ):
        try:
            yield False
        finally:
            deliver_events()


def require_api() -> None:
    from prefect import get_client
    from prefect.settings import get_current_settings

    with get_client(sync_client=True, httpx_settings={"timeout": 180}) as client:
        if error := client.api_healthcheck():
            raise QTuningError(
                f"Prefect's API at {get_current_settings().api.url} did not answer ({type(error).__name__}). "
                "Start that server, or unset PREFECT_API_URL to run without one."
            )


@contextmanager
def quiet_console() -> Iterator[None]:
    """Prefect's log still goes to its server. The command reports a failure in its own words."""
    from prefect.logging.handlers import PrefectConsoleHandler

    with ExitStack() as restore:
        for handler in logging.getLogger().handlers:
            if isinstance(handler, PrefectConsoleHandler):
                restore.callback(handler.setLevel, handler.level)
                handler.setLevel(logging.CRITICAL + 1)
        yield


def deliver_events() -> None:
    """Otherwise Prefect would go on calling a server that is gone."""
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all(timeout=5)
