"""The flows that deployments start. Their parameters are plain values, and never credentials.

A tick that finds nothing to do ends before torch is imported.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec

from prefect import State, flow, get_run_logger, settings
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from qtuning.errors import InputError, QTuningError
from qtuning.flows import events
from qtuning.flows.liveness import runs_ahead, take_turn
from qtuning.flows.redaction import HELD_REASON, safe_message
from qtuning.flows.reporter import HELD, describe, final_state, listed
from qtuning.flows.run_marks import RunMarks
from qtuning.flows.stage import one_at_a_time, stage
from qtuning.operations.audit.inspection import Inspection
from qtuning.operations.inbox import pending
from qtuning.operations.ingest.attempts import FileMarks, Marks
from qtuning.operations.undo.plans import carry_out
from qtuning.operations.undo.rollback import plan_rollback
from qtuning.operations.watch.collection import SETTLE_SECONDS, Collection
from qtuning.operations.watch.locations import open_watched
from qtuning.records import Record
from qtuning.results import Outcome
from qtuning.workspace.workspace import Workspace, scratch_workspace

P = ParamSpec("P")
API_RETRIES = 8
"""Prefect's client doubles its pause each time, so a run outlasts some eight minutes without its server."""


class Watched(Record):
    """A folder or an s3:// URL, or a path in the git repository `repo`."""

    location: str
    repo: str | None = None
    rev: str | None = None
    settle: float = SETTLE_SECONDS


def _explained(work: Callable[P, State[Any]]) -> Callable[P, State[Any]]:
    """Wraps a flow's body, so that an error ends the run with a message that quotes no data."""

    @wraps(work)
    def run(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
        try:
            with settings.temporary_settings(set_defaults={settings.PREFECT_CLIENT_MAX_RETRIES: API_RETRIES}):
                return work(*args, **kwargs)
        except Exception as error:
            return Failed(message=safe_message(error))

    return run


@flow(name="qtuning-ingest", persist_result=False, log_prints=False, task_runner=one_at_a_time())
@_explained
def ingest(
    store: str, source: Watched | None = None, trainer: str | None = None, machine: dict[str, Any] | None = None
) -> State[Any]:
    """Adds what is new in the source, and learns all that waits."""
    if not take_turn():
        return Completed(name="Skipped", message="One run is at work, and another waits for it.")
    with scratch_workspace(store, machine) as workspace:
        return _tick(workspace, source, RunMarks(workspace), trainer)


@flow(name="qtuning-watch", persist_result=False, log_prints=False, task_runner=one_at_a_time())
@_explained
def watch(workspace: str, source: Watched | None = None) -> State[Any]:
    """Adds what is new in the source, and learns all that waits, in a workspace on this machine."""
    # On Ctrl-C `watch` sends SIGTERM. A second signal could interrupt this run as it records that it did not die.
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    runs_ahead(look_twice=False)  # Ends the run that a killed `watch` left behind.
    opened = Workspace.open(Path(workspace))
    with opened.locked("ingest"):
        state = _tick(opened, source, FileMarks(opened), on_outcome=_print, on_warning=_print_warning)
    opened.update_view()
    return state


@flow(name="qtuning-train", persist_result=False, log_prints=False)
@_explained
def train(store: str, revision: int, arrival: int, machine: dict[str, Any] | None = None) -> State[Any]:
    """Trains one arrival on top of one revision, and leaves the result in the store. It publishes nothing."""
    from qtuning.flows.remote import train_draft

    with scratch_workspace(store, machine) as workspace:
        draft = train_draft(workspace, revision, arrival)
    return Completed(message="Trained.") if draft.training else Failed(name=HELD, message=HELD_REASON)


@flow(name="qtuning-rollback", flow_run_name="roll back to {revision}", persist_result=False, log_prints=False)
@_explained
def rollback(store: str, revision: int | str, task: str | None = None, reason: str | None = None) -> State[Any]:
    """Restores a revision, given by number or tag, for the stream or for one task. Undone arrivals are held."""
    with scratch_workspace(store) as workspace:
        target = workspace.at(revision)
        plan = partial(plan_rollback, target=target, task=task)
        try:
            change = carry_out(workspace, plan, None, reason, flow_run=flow_run.get_id())
        except InputError as error:  # A rollback reads no rows, so it cannot quote one.
            return Failed(message=str(error))
        for warning in (*change.warnings, *events.rolled_back(workspace.store.url, task, target.number, change)):
            get_run_logger().warning("%s", warning)
    heading = "Nothing to change" if change.revision is None else f"Revision {change.revision}"
    return Completed(message=f"{heading}: {change.summary}.")


@flow(name="qtuning-verify", flow_run_name="verify", persist_result=False, log_prints=False)
@_explained
def verify(store: str) -> State[Any]:
    """Checks the log and every object. Damage fails the run."""
    with scratch_workspace(store) as workspace:
        workspace.store.last_entry()
        result = Inspection(workspace).result()
    for damage in result.damaged:
        get_run_logger().error("%s %s. Tasks: %s", damage.key, damage.problem, ", ".join(damage.tasks) or "none")
    if result.ok:
        return Completed(message=f"Revision {result.revision} and {result.objects} objects are intact: {result.hash}")
    return Failed(name="Damaged", message=f"Damaged: {listed([damage.key for damage in result.damaged])}.")


def _tick(
    workspace: Workspace,
    source: Watched | None,
    marks: Marks,
    trainer: str | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
    on_warning: Callable[[str], None] | None = None,
) -> State[Any]:
    problems = []
    if source:
        try:
            problems = _collect(workspace, source, marks, on_warning)
        except QTuningError as error:  # What is in the inbox does not need the source.
            problems = [safe_message(error)]
    if not _anything_waits(workspace):
        return final_state([], problems)
    from qtuning.flows.ingest import FlowIngestion
    from qtuning.flows.remote import RemoteIngestion

    ingestion = RemoteIngestion(workspace, trainer) if trainer else FlowIngestion(workspace)
    ingestion.marks = marks
    return final_state(ingestion.drain(on_outcome), problems)


@stage("collect", "look at the source")
def _collect(
    workspace: Workspace, source: Watched, marks: Marks, on_warning: Callable[[str], None] | None
) -> list[str]:
    """Adds what is new. Warnings may quote a row and a file's path may hold a label, so Prefect gets only counts."""
    workspace.head()
    with closing(open_watched(source.location, source.repo, source.rev)) as opened:
        collected = Collection(workspace, opened, marks, source.settle).collect()
    for verb, tasks in (("Added", collected.added), ("Still being copied", collected.unsettled)):
        if tasks:
            get_run_logger().info("%s: %s", verb, ", ".join(tasks))
    if collected.warnings:
        get_run_logger().warning("The new files gave %d warnings. `qtuning check` shows them.", len(collected.warnings))
    if on_warning:
        for warning in (*collected.warnings, *collected.problems):
            on_warning(warning)
    missed = f"The source did not give the files of {len(collected.problems)} tasks. `qtuning watch --once` says why."
    return [missed] if collected.problems else []


@stage("look", "look at the inbox")
def _anything_waits(workspace: Workspace) -> bool:
    return any(pending(workspace.store, workspace.head()))


def _print(outcome: Outcome) -> None:
    _print_line(describe(outcome, outcome.reason))
    for warning in outcome.warnings:
        _print_warning(warning)


def _print_warning(warning: str) -> None:
    _print_line(f"warning: {warning}")


def _print_line(line: str) -> None:
    print(line if line.isprintable() else repr(line), file=sys.stderr, flush=True)


def _end_with(parent: int) -> None:
    """Exits once the `watch` that started this run has died. Dying at any point leaves the store intact."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
