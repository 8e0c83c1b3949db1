"""Switches a task off. It does not train, and a rollback switches it on again."""

from qtuning.operations.commits import Proposal
from qtuning.operations.holds import with_advice
from qtuning.operations.undo.plans import Plan, stale_tags
from qtuning.operations.undo.waiting import out_of_line, waiting_for
from qtuning.results import Change
from qtuning.store.revision import Revision
from qtuning.store.schema import Retired
from qtuning.workspace.workspace import Workspace


def plan_retire(workspace: Workspace, head: Revision, task: str) -> Plan:
    """The task's waiting arrivals are held, or the next scheduled run would bring it back."""
    if (retired := head.retired.get(task)) and retired.unasked:
        summary = f"{task} stays retired, as the erasure at revision {retired.revision} left it"

        def accept() -> Proposal:
            accepted = head.retired.with_changes({task: Retired(revision=retired.revision)})
            return Proposal("retire", head.state.model_copy(update={"retired": accepted}), summary, task)

        return Plan(Change(kind="retire", summary=summary), accept)
    if task in head.retired:
        return Plan(
            Change(kind="retire", summary=f"{task} was retired at revision {head.retired[task].revision}"), None
        )
    head.task(task)
    waiting = waiting_for(workspace, head, task, with_advice(task, "It waited when its task was retired."))
    first = min(version.revision for version in head.versions(task))
    change = Change(
        kind="retire",
        summary=f"{task} no longer answers",
        removed=[task],
        held=[task] if waiting else [],
        warnings=stale_tags(head, first, task),
    )

    def propose() -> Proposal:
        changes = {
            **out_of_line(head, waiting),
            "held": head.held.with_changes(waiting),
            "tasks": head.tasks.with_changes({task: None}),
            "checks": head.checks.with_changes({task: None}),
            "retired": head.retired.with_changes({task: Retired(revision=head.number + 1)}),
        }
        return Proposal("retire", head.state.model_copy(update=changes), change.summary, task)

    return Plan(change, propose)
