"""Arrivals that are not learned: putting held ones back in line, and taking waiting ones out."""

from typing import Any

from qtuning.errors import NotFoundError
from qtuning.operations.commits import Proposal, actor
from qtuning.operations.inbox import newest, pending
from qtuning.operations.undo.plans import Plan
from qtuning.records import Forced
from qtuning.results import Change
from qtuning.store.revision import Revision
from qtuning.store.schema import Waiting
from qtuning.workspace.workspace import Workspace


def plan_retry(head: Revision, task: str, force: bool = False, reason: str | None = None) -> Plan:
    """With `force`, the quality gate lets these arrivals pass on their next turn, and on no later one."""
    forced = Forced(by=actor(), reason=reason) if force else None
    held = {key: one.model_copy(update={"forced": forced}) for key, one in head.held.items() if one.task == task}
    if not held:
        raise NotFoundError(f"No arrival of {task!r} is held. `qtuning status` lists those that are.")
    over = ", to be published whatever the gate finds" if force else ""
    change = Change(kind="retry", summary=f"put {_arrivals(list(held))} back in line{over}")

    def propose() -> Proposal:
        moved = {"held": head.held.with_changes(dict.fromkeys(held)), "retrying": head.retrying.with_changes(held)}
        return Proposal("retry", head.state.model_copy(update=moved), change.summary, task)

    return Plan(change, propose)


def plan_discard(workspace: Workspace, head: Revision, task: str) -> Plan:
    """Drops the task's arrivals that are held or waiting. A version that was learned goes on answering."""
    held = [key for key, waiting in head.held.items() if waiting.task == task]
    waiting = waiting_for(workspace, head, task, "Discarded.")
    if not held and not waiting:
        raise NotFoundError(f"No arrival of {task!r} is held or waiting. A learned task goes with `qtuning retire`.")
    change = Change(kind="discard", summary=f"discarded {_arrivals([*held, *waiting])}")

    def propose() -> Proposal:
        dropped = {**out_of_line(head, waiting), "held": head.held.with_changes(dict.fromkeys(held))}
        return Proposal("discard", head.state.model_copy(update=dropped), change.summary, task)

    return Plan(change, propose)


def waiting_for(workspace: Workspace, head: Revision, task: str, reason: str) -> dict[str, Waiting]:
    numbers = (item.number for item in pending(workspace.store, head) if item.task == task)
    return {str(number): Waiting(task=task, arrival=number, reason=reason) for number in numbers}


def out_of_line(head: Revision, waiting: dict[str, Waiting]) -> dict[str, Any]:
    """The changes to the state after which these arrivals, of one task and in order, no longer wait."""
    last = [*waiting.values()][-1:]
    return {
        "retrying": head.retrying.with_changes({key: None for key in waiting if key in head.retrying}),
        "discarded": head.discarded.with_changes({k: v for k, v in waiting.items() if v.arrival > head.state.cursor}),
        "latest": head.latest.with_changes(newest(head, last[0].task, last[0].arrival) if last else {}),
    }


def _arrivals(numbers: list[str]) -> str:
    return f"arrival{'s' * (len(numbers) > 1)} {', '.join(sorted(numbers, key=int))}"
