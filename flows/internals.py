"""All that we use of Prefect beyond its public API. A test fails if another module does, or if one of these moves."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any


def console_handlers() -> Iterator[logging.Handler]:
    from prefect.logging.handlers import PrefectConsoleHandler

    return (handler for handler in logging.getLogger().handlers if isinstance(handler, PrefectConsoleHandler))


def deliver_events() -> None:
    """Sends the buffered events before the server stops. In a thread with an event loop, Prefect would not wait."""
    from prefect.events.worker import EventsWorker

    with ThreadPoolExecutor(1) as pool:
        pool.submit(EventsWorker.drain_all, timeout=5).result()


def post_event(client: Any, event: Any) -> None:
    client.request("POST", "/events", json=[event.model_dump(mode="json")])


def delete_unclaimed(client: Any, runs: list[str]) -> None:
    unclaimed = {"id": {"any_": runs}, "state": {"type": {"any_": ["SCHEDULED"]}}}
    client.request("POST", "/flow_runs/bulk_delete", json={"flow_runs": unclaimed})


def has_heartbeat(client: Any, run: str, since: datetime) -> bool:
    wanted = {
        "event": {"name": ["prefect.flow-run.heartbeat"]},
        "resource": {"id": [f"prefect.flow-run.{run}"]},
        "occurred": {"since": since.isoformat()},
    }
    return bool(client.request("POST", "/events/filter", json={"filter": wanted, "limit": 1}).json()["events"])


def server_app(scratch: bool) -> Any:
    """Prefect's ASGI app. A scratch server runs no background services, which take a fifth of a core."""
    from prefect.server.api.server import create_app

    return create_app(ephemeral=scratch, webserver_only=scratch)


async def migrate_database() -> None:
    from prefect.server.database import provide_database_interface

    await provide_database_interface().create_db()
