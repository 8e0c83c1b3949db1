"""Sends the events that can trigger users' automations. Prefect is imported only where an API is configured."""

import logging
import os
import tomllib
from pathlib import Path
from typing import Any

from qtuning.flows.internals import post_event
from qtuning.flows.redaction import HELD_REASON
from qtuning.results import Added, Change, Outcome
from qtuning.store.encoding import sha256

ARRIVED = "qtuning.task.arrived"
LEARNED = "qtuning.task.learned"
HELD = "qtuning.task.held"
ROLLED_BACK = "qtuning.stream.rolled-back"
TIMEOUT_SECONDS = 10


def stream_id(store: str) -> str:
    return sha256(store.encode())[:12]


def resource_id(store: str) -> str:
    return f"qtuning.stream.{stream_id(store)}"


def arrived(store: str, added: Added) -> tuple[str, ...]:
    """Sends the event for a new arrival. Like the others here, it returns a warning if that fails, and never raises."""
    if not added.queued or not api_is_configured():
        return ()
    return _send(ARRIVED, store, added.task, {"arrival": added.arrival, "rows": added.rows})


def rolled_back(store: str, task: str | None, restores: int, change: Change) -> tuple[str, ...]:
    if change.revision is None or not api_is_configured():
        return ()
    payload = change.model_dump(include={"revision", "removed", "restored", "held"})
    return _send(ROLLED_BACK, store, task, {**payload, "restores": restores})


def ended(store: str, outcome: Outcome) -> tuple[str, ...]:
    payload = {"arrival": outcome.arrival, "revision": outcome.revision}
    if outcome.kind == "skip":
        return ()
    if outcome.kind == "hold":
        return _send(HELD, store, outcome.task, {**payload, "reason": HELD_REASON})
    return _send(LEARNED, store, outcome.task, {**payload, "score": outcome.scores[outcome.task].score})


def api_is_configured() -> bool:
    """Whether PREFECT_API_URL is set, in the environment or in the active profile, without importing Prefect."""
    if "PREFECT_API_URL" in os.environ:
        return bool(os.environ["PREFECT_API_URL"])
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect"))
    try:
        saved = tomllib.loads(
            Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml")).expanduser().read_text()
        )
        return bool(saved["profiles"][os.environ.get("PREFECT_PROFILE") or saved["active"]]["PREFECT_API_URL"])
    except (OSError, ValueError, LookupError, TypeError, RuntimeError):
        return False


def _send(name: str, store: str, task: str | None, payload: dict[str, Any]) -> tuple[str, ...]:
    """Posts an event at once. `emit_event` only buffers one, and loses it if the process ends soon after."""
    resource = {"prefect.resource.id": resource_id(store), "prefect.resource.name": store}
    try:
        from prefect import get_client, settings
        from prefect.events import Event
        from prefect.runtime import flow_run

        runs = [f"prefect.flow-run.{run}"] if (run := flow_run.get_id()) else []
        event = Event(
            event=name,
            resource=resource | ({"qtuning.task": task} if task else {}),
            related=[{"prefect.resource.id": run, "prefect.resource.role": "flow-run"} for run in runs],
            payload={"store": store, "task": task, **payload},
        )
        with (
            settings.temporary_settings({} if runs else {settings.PREFECT_CLIENT_MAX_RETRIES: 0}),
            get_client(sync_client=True, httpx_settings={"timeout": TIMEOUT_SECONDS}) as client,
        ):
            post_event(client, event)
    except Exception as error:
        logging.getLogger(__name__).debug("%s was not sent", name, exc_info=True)
        return (f"Prefect's API did not take the event {name} ({type(error).__name__}), so no automation saw it.",)
    return ()
