"""Rollback, retry and discard. Each appends one entry; none trains, and none deletes."""

from collections.abc import Callable
from dataclasses import dataclass

from qtuning.errors import NotFoundError
from qtuning.operations.committing import Proposal, commit
from qtuning.operations.inbox import newest, pending
from qtuning.operations.workspace import Workspace
from qtuning.results import Change
from qtuning.settings.keys import differences
from qtuning.store.revision import Revision
from qtuning.store.schema import Knowledge, Waiting

Confirm = Callable[[Change], bool]


@dataclass(frozen=True)
class Plan:
    change: Change
    """What a person is shown."""
    propose: Callable[[], Proposal] | None
    """Writes the objects. None where there is nothing to change."""


def carry_out(
    workspace: Workspace,
    plan: Callable[[Revision], Plan],
    confirm: Confirm | None,
    reason: str | None,
    flow_run: str | None = None,
) -> Change:
    """If the stream moves meanwhile, plans again, and asks again unless the change is the one that was approved."""
    shown: list[Change] = []

    def propose(head: Revision) -> Proposal | None:
        planned = plan(head)
        approved = planned.change in shown
        shown.append(planned.change)
        if planned.propose and (approved or confirm is None or confirm(planned.change)):
            return planned.propose()
        return None

    published = commit(workspace, propose, reason=reason, flow_run=flow_run)
    return shown[-1].model_copy(update={"revision": published.number if published else None})


def plan_rollback(head: Revision, target: Revision, task: str | None) -> Plan:
    if task is not None and task not in target.tasks:
        head.task(task)
    was, now = ({k: v for k, v in side.learned.items() if task in (None, v.task)} for side in (head, target))
    old, new = ({k: v for k, v in side.tasks.items() if task in (None, k)} for side in (head, target))
    restored = {name: getattr(target.state, name) for name in Knowledge.model_fields}
    if was == now and (task is not None or all(getattr(head.state, k) == v for k, v in restored.items())):
        return Plan(Change(kind="rollback", summary=f"{task or 'the stream'} is as at revision {target.number}"), None)

    undone = sorted((learned for key, learned in was.items() if key not in now), key=lambda learned: learned.arrival)
    first_undone = min((learned.revision for learned in undone), default=head.number + 1) if task else target.number + 1
    change = Change(
        kind="rollback",
        summary=f"back to revision {target.number}" + (" for this task alone" if task else ""),
        removed=[learned.task for learned in undone if learned.task not in new and old[learned.task] == learned],
        restored=[name for name in new if old.get(name) != new[name]],
        held=list(dict.fromkeys(learned.task for learned in undone)),
        settings={} if task else differences(head.state.settings, target.state.settings),
        warnings=stale_tags(head, first_undone),
    )

    def propose() -> Proposal:
        knowledge = restored
        if task is not None:
            knowledge = {
                "learned": head.learned.with_changes(dict.fromkeys(was) | now),
                "tasks": head.tasks.with_changes({task: new.get(task)}),
                "checks": head.checks.with_changes({task: target.checks.get(task)}),
            }
        reason = f"Undone by the rollback to revision {target.number}."
        held = {str(u.arrival): Waiting(task=u.task, arrival=u.arrival, reason=reason) for u in undone}
        waiting = {
            "held": head.held.with_changes({key: None for key in now if key in head.held} | held),
            "retrying": head.retrying.with_changes({key: None for key in now if key in head.retrying}),
        }
        state = head.state.model_copy(update=knowledge | waiting)
        return Proposal("rollback", state, change.summary, task, restores=target.number)

    return Plan(change, propose)


def plan_retry(head: Revision, task: str) -> Plan:
    held = {key: waiting for key, waiting in head.held.items() if waiting.task == task}
    if not held:
        raise NotFoundError(f"No arrival of {task!r} is held. `qtuning status` lists those that are.")
    change = Change(kind="retry", summary=f"queued {_arrivals(list(held))} again")

    def propose() -> Proposal:
        moved = {"held": head.held.with_changes(dict.fromkeys(held)), "retrying": head.retrying.with_changes(held)}
        return Proposal("retry", head.state.model_copy(update=moved), change.summary, task)

    return Plan(change, propose)


def plan_discard(workspace: Workspace, head: Revision, task: str) -> Plan:
    """Drops the task's arrivals that are held or waiting. A version that was learned goes on answering."""
    held = [key for key, waiting in head.held.items() if waiting.task == task]
    waiting = [item.number for item in pending(workspace.store, head) if item.task == task]
    if not held and not waiting:
        raise NotFoundError(f"No arrival of {task!r} is held or waiting. To drop a learned task, use `qtuning forget`.")
    change = Change(kind="discard", summary=f"discarded {_arrivals([*held, *map(str, waiting)])}")

    def propose() -> Proposal:
        fresh = {str(n): Waiting(task=task, arrival=n, reason="Discarded.") for n in waiting if n > head.state.cursor}
        dropped = {
            "held": head.held.with_changes(dict.fromkeys(held)),
            "retrying": head.retrying.with_changes({str(n): None for n in waiting if str(n) in head.retrying}),
            "discarded": head.discarded.with_changes(fresh),
            "latest": head.latest.with_changes(newest(head, task, max(waiting)) if waiting else {}),
        }
        return Proposal("discard", head.state.model_copy(update=dropped), change.summary, task)

    return Plan(change, propose)


def stale_tags(head: Revision, first_undone: int) -> tuple[str, ...]:
    return tuple(
        f"The tag {name} stays on revision {tag.revision}, which still answers as it did. Move it with `qtuning tag`."
        for name, tag in head.tags.items()
        if tag.revision >= first_undone
    )


def _arrivals(numbers: list[str]) -> str:
    return f"arrival{'s' * (len(numbers) > 1)} {', '.join(sorted(numbers, key=int))}"
