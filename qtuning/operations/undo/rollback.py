"""Restores what a revision knew, for the stream or for one task. It does not train."""

from qtuning.errors import ErasedError
from qtuning.operations.commits import Proposal
from qtuning.operations.undo.plans import Plan, stale_tags
from qtuning.results import Change
from qtuning.settings.keys import differences
from qtuning.store.revision import Revision
from qtuning.store.schema import Knowledge, Waiting


def plan_rollback(head: Revision, target: Revision, task: str | None) -> Plan:
    if task is not None and task not in target.tasks and task not in head.retired:
        head.task(task)
    was, now = ({k: v for k, v in side.learned.items() if task in (None, v.task)} for side in (head, target))
    old, new = ({k: v for k, v in side.tasks.items() if task in (None, k)} for side in (head, target))
    restored = {name: getattr(target.state, name) for name in Knowledge.model_fields}
    if (was, old) == (now, new) and (task is not None or all(getattr(head.state, k) == v for k, v in restored.items())):
        return Plan(Change(kind="rollback", summary=f"{task or 'the stream'} is as at revision {target.number}"), None)

    for name, version in new.items():
        if old.get(name) != version and (erased := head.is_erased(version)):
            raise ErasedError(
                f"At revision {target.number}, {name} answered from a version that was erased at revision "
                f"{erased.revision}. Choose a revision from that one on"
                + ("." if task else ", or other tasks with --task.")
            )
    undone = sorted((learned for key, learned in was.items() if key not in now), key=lambda learned: learned.arrival)
    first_undone = min((learned.revision for learned in undone), default=head.number + 1) if task else target.number + 1
    change = Change(
        kind="rollback",
        summary=f"back to revision {target.number}" + (" for this task alone" if task else ""),
        removed=sorted(old.keys() - new.keys(), key=lambda name: old[name].arrival),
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
                "retired": head.retired.with_changes(
                    {task: target.retired.get(task)} if head.retired or target.retired else {}
                ),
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
