"""All that we use of Prefect beyond its public API. A test fails if another module does, or if one of these moves.

It imports nothing of qtuning, since the local server's process loads it by its path.
"""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def console_handlers() -> Iterator[logging.Handler]:
    from prefect.logging.handlers import PrefectConsoleHandler

    return (handler for handler in logging.getLogger().handlers if isinstance(handler, PrefectConsoleHandler))


def deliver_events() -> None:
    """Otherwise Prefect would go on calling a server that is gone. Under a running loop it would not wait."""
    from prefect.events.worker import EventsWorker

    with ThreadPoolExecutor(1) as pool:
        pool.submit(EventsWorker.drain_all, timeout=5).result()


def post_event(client: Any, event: Any) -> None:
    client.request("POST", "/events", json=[event.model_dump(mode="json")])


def delete_unclaimed(client: Any, runs: list[str]) -> None:
    unclaimed = {"id": {"any_": runs}, "state": {"type": {"any_": ["SCHEDULED"]}}}
    client.request("POST", "/flow_runs/bulk_delete", json={"flow_runs": unclaimed})


def server_app(scratch: bool) -> Any:
    """Nobody reads a scratch server's records, and the services that write them take a fifth of a core."""
    from prefect.server.api.server import create_app

    return create_app(ephemeral=scratch, webserver_only=scratch, final=True)


async def migrate_database() -> None:
    from prefect.server.database import provide_database_interface

    await provide_database_interface().create_db()
