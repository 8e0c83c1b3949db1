"""The one way that a stream changes: new objects first, then a single conditional write to the log."""

import getpass
import os
import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from qtuning.errors import InputError
from qtuning.store.revision import Revision
from qtuning.store.schema import Entry, EntryKind, State
from qtuning.workspace.workspace import Workspace

REASON_LENGTH = 2000


@dataclass(frozen=True)
class Proposal:
    """An entry that is not yet in the log."""

    kind: EntryKind
    state: State
    summary: str
    task: str | None = None
    restores: int | None = None
    new_steps: int = 0


def commit(
    workspace: Workspace,
    propose: Callable[[Revision], Proposal | None],
    *,
    reason: str | None = None,
    flow_run: str | None = None,
) -> Revision | None:
    """Asks `propose` about each new head until its answer lands, or until it answers None."""
    check_reason(reason)
    while proposal := propose(head := workspace.head()):
        if entry := append(workspace, head.entry, proposal, reason=reason, flow_run=flow_run):
            return Revision(workspace.store.objects, entry)
    return None


def check_reason(reason: str | None) -> None:
    if reason and len(reason) > REASON_LENGTH:
        raise InputError(f"The reason is longer than {REASON_LENGTH} characters. Shorten it.")


def append(workspace: Workspace, parent: Entry | None, proposal: Proposal, **fields: Any) -> Entry | None:
    """None if another writer took the number."""
    entry = workspace.store.log.append(
        Entry(
            number=parent.number + 1 if parent else 0,
            parent=parent.hash if parent else None,
            kind=proposal.kind,
            state=workspace.store.objects.save(proposal.state),
            summary=proposal.summary[:500],
            task=proposal.task,
            restores=proposal.restores,
            new_steps=proposal.new_steps,
            **signature(),
            **fields,
        )
    )
    if entry:
        workspace.guard.remember(entry)
    return entry


def signature() -> dict[str, Any]:
    return {"operation": uuid.uuid4().hex, "time": datetime.now(UTC), "actor": actor()}


def actor() -> str:
    """Who is acting, by their own account."""
    if name := os.environ.get("QTUNING_ACTOR"):
        return name
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
