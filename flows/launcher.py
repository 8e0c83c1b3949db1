"""Starts the ingest flow from a command: on the user's Prefect server if there is one, else on a scratch server."""

import logging
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from qtuning.errors import QTuningError
from qtuning.flows.internals import console_handlers, deliver_events
from qtuning.flows.local_server import local_server
from qtuning.operations.inbox import pending
from qtuning.operations.ingest.job import Progress
from qtuning.results import Outcome
from qtuning.workspace.workspace import Workspace


def launch_ingest(
    workspace: Workspace, progress: Progress | None, on_outcome: Callable[[Outcome], None] | None
) -> list[Outcome]:
    """Learns all arrivals that wait, in one flow run. An empty inbox starts neither Prefect nor the model."""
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
    """Provides a Prefect API for the block, and yields whether it is the user's own. Their settings stay unchanged."""
    from prefect import settings
    from prefect.context import FlowRunContext, TaskRunContext

    # Within the user's own flow, ours is a subflow, so it must be on the server that knows theirs.
    if settings.get_current_settings().api.url or FlowRunContext.get() or TaskRunContext.get():
        yield True
        return
    with own_server(), settings.temporary_settings({settings.PREFECT_LOGGING_TO_API_ENABLED: False}):
        yield False


class NoAnswerError(QTuningError):
    """Prefect's API did not answer."""


@contextmanager
def own_server(home: Path | None = None, port: int = 0) -> Iterator[str]:
    """Runs a local Prefect server and points the client at it. If it fails, the error gives the server's own cause."""
    import httpx
    from prefect import settings

    lines = deque[str](maxlen=200)
    try:
        with (
            local_server(home, port, lines) as (url, password),
            settings.temporary_settings({settings.PREFECT_API_URL: url, settings.PREFECT_API_AUTH_STRING: password}),
        ):
            try:
                yield url
            finally:
                deliver_events()
    except (NoAnswerError, httpx.HTTPError) as error:
        causes = [line.strip() for line in lines if re.match(r"[\w.]+(Error|Exception)\b", line)]
        raise QTuningError(
            f"qtuning's own Prefect server failed ({causes[-1] if causes else 'it ended without a word'}). Check "
            f"the free space, the memory, and any limit on the size of a file in {home or tempfile.gettempdir()}."
        ) from error


def require_api() -> None:
    """Raises unless Prefect's API answers and accepts our credentials. Its health check needs none."""
    import httpx
    from prefect import get_client
    from prefect.settings import get_current_settings

    with get_client(sync_client=True, httpx_settings={"timeout": 180}) as client:
        api = f"Prefect's API at {httpx.URL(str(get_current_settings().api.url)).copy_with(userinfo=b'')}"
        try:
            client.read_flow_runs(limit=1)
        except httpx.HTTPError as error:
            if isinstance(error, httpx.HTTPStatusError) and (status := error.response.status_code) in (401, 403):
                raise QTuningError(
                    f"{api} refused the credentials ({status}). Set PREFECT_API_AUTH_STRING for your own server, or "
                    "PREFECT_API_KEY for Prefect Cloud."
                ) from error
            raise NoAnswerError(
                f"{api} did not answer ({type(error).__name__}). Start that server, or unset PREFECT_API_URL to run "
                "without one."
            ) from error


@contextmanager
def quiet_console() -> Iterator[None]:
    """Silences Prefect's log on the console, since the command reports failures itself. The server still gets it."""
    with ExitStack() as restore:
        for handler in console_handlers():
            restore.callback(handler.setLevel, handler.level)
            handler.setLevel(logging.CRITICAL + 1)
        yield
