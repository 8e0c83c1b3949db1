"""Restores what a revision knew, for the stream or for one task. It does not train."""

from typing import Any

from qtuning.errors import ErasedError
from qtuning.operations.commits import Proposal
from qtuning.operations.holds import with_advice
from qtuning.operations.undo.plans import Plan, stale_tags
from qtuning.results import Change
from qtuning.settings.keys import differences
from qtuning.store.revision import Revision
from qtuning.store.schema import Knowledge, Tag, Waiting
from qtuning.store.tags import resolve_tag, with_release

_BY_TASK = ("learned", "tasks", "checks", "retired")
"""The parts of the state that a tag can take from several revisions."""


def plan_rollback(head: Revision, target: Revision, task: str | None) -> Plan:
    """A target that mixes revisions is restored as its base revision, with each task as the tag has it."""
    target = target.for_task(task)
    if task is not None and task not in target.tasks and task not in head.retired:
        head.task(task)
    was, now = ({k: v for k, v in side.learned.items() if task in (None, v.task)} for side in (head, target))
    old, new = ({k: v for k, v in side.tasks.items() if task in (None, k)} for side in (head, target))
    restored = {name: getattr(target.state, name) for name in Knowledge.model_fields if name not in _BY_TASK}
    tags = {} if target.tag else _without_later_releases(head, target, task)
    is_same = (was, old) == (now, new) and not tags
    if is_same and task is None:
        is_same = all(getattr(head.state, name) == value for name, value in restored.items())
        is_same = is_same and (head.checks, head.retired) == (target.checks, target.retired)
    if is_same:
        return Plan(Change(kind="rollback", summary=f"{task or 'the stream'} is as at {target.name}"), None)

    for name, version in new.items():
        if old.get(name) != version and (erased := head.is_erased(version)):
            raise ErasedError(
                f"At {target.name}, {name} answered from a version that was erased at revision "
                f"{erased.revision}. Choose a revision from that one on"
                + ("." if task else ", or other tasks with --task.")
            )
    undone = sorted((learned for key, learned in was.items() if key not in now), key=lambda learned: learned.arrival)
    first_undone = target.number + 1
    if task or target.tag:
        first_undone = min((learned.revision for learned in undone), default=head.number + 1)
    other_tags = {name: tag for name, tag in {**head.tags, **tags}.items() if name != target.tag}
    change = Change(
        kind="rollback",
        summary=f"back to {target.name}" + (" for this task alone" if task else ""),
        removed=sorted(old.keys() - new.keys(), key=lambda name: old[name].arrival),
        restored=[name for name in new if old.get(name) != new[name]],
        held=list(dict.fromkeys(learned.task for learned in undone)),
        releases={name: _moves(head.tags[name], tag) for name, tag in tags.items()},
        settings={} if task else differences(head.state.settings, target.state.settings),
        warnings=stale_tags(head, first_undone, task, other_tags),
    )

    def propose() -> Proposal:
        knowledge: dict[str, Any]
        if task is None:
            knowledge = restored | {name: getattr(target, name).with_changes({}) for name in _BY_TASK}
        else:
            knowledge = {
                "learned": head.learned.with_changes(dict.fromkeys(was) | now),
                "tasks": head.tasks.with_changes({task: new.get(task)}),
                "checks": head.checks.with_changes({task: target.checks.get(task)}),
                "retired": head.retired.with_changes(
                    {task: target.retired.get(task)} if head.retired or target.retired else {}
                ),
            }
        reason = f"Undone by the rollback to {target.name}."
        held = {
            str(u.arrival): Waiting(task=u.task, arrival=u.arrival, reason=with_advice(u.task, reason)) for u in undone
        }
        others = {
            "held": head.held.with_changes({key: None for key in now if key in head.held} | held),
            "retrying": head.retrying.with_changes({key: None for key in now if key in head.retrying}),
            "tags": head.tags.with_changes(tags),
        }
        state = head.state.model_copy(update=knowledge | others)
        return Proposal("rollback", state, change.summary, task, restores=target.number)

    return Plan(change, propose)


def _without_later_releases(head: Revision, target: Revision, task: str | None) -> dict[str, Tag]:
    """The tags that change if the releases of single tasks go back to what they were at `target`.

    A tag that was moved as a whole since then stays where it was moved. No release goes back to an erased version.
    """
    changed = {}
    for name, tag in head.tags.items():
        then, new = target.tags.get(name), tag
        earlier = then.tasks if then and then.revision == tag.revision else {}
        for own in (one for one in {*tag.tasks, *earlier} if task in (None, one)):
            back = with_release(new, own, earlier.get(own, tag.revision))
            if back != new and not _is_erased(head, name, back, own):
                new = back
        if new != tag:
            changed[name] = new
    return changed


def _is_erased(head: Revision, name: str, tag: Tag, task: str) -> bool:
    if not head.objects.erased:
        return False
    version = resolve_tag(head, name, tag).tasks.get(task)
    return version is not None and version.snapshot.key in head.objects.erased


def _moves(before: Tag, after: Tag) -> dict[str, tuple[int, int]]:
    moves = {
        task: (before.revision_of(task), after.revision_of(task)) for task in sorted({*before.tasks, *after.tasks})
    }
    return {task: (old, new) for task, (old, new) in moves.items() if old != new}
