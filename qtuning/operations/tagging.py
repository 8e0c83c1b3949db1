"""Sets a tag, for the whole stream or for one task."""

import re

from qtuning.errors import ErasedError, InputError
from qtuning.operations.commits import Proposal
from qtuning.operations.undo.plans import Plan
from qtuning.results import Change
from qtuning.store.revision import Revision
from qtuning.store.schema import Tag
from qtuning.store.tags import resolve_tag, with_release

NO_TASKS = Tag(revision=0)
"""What a tag holds before its first release of one task."""


def plan_tag(name: str, source: Tag, task: str | None, head: Revision) -> Plan:
    """Makes the tag answer as `source` does, for one task or for all. A tag that exists moves."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,99}", name) or re.fullmatch(r"\d+(\.\d*)?", name):
        raise InputError(f"{name!r} cannot be a tag. Use up to 100 letters, digits and . _ / -, and not a number.")
    old = head.tags.get(name)
    new = source if task is None else with_release(old or NO_TASKS, task, source.revision_of(task))
    tagged = resolve_tag(head, name, new)
    erased = {one.task: gone for one in tagged.live if (gone := head.objects.erased.get(one.snapshot.key))}
    if task is None:
        summary = f"tagged {spelled_tag(new.revision, new.tasks)} as {name}"
    elif task in erased:
        raise ErasedError(
            f"The version of {task} at revision {new.revision_of(task)} was erased at revision "
            f"{erased[task].revision}. Release a revision from that one on."
        )
    elif task in tagged.tasks:
        summary = f"tagged {task} at revision {new.revision_of(task)} as {name}"
    elif old and (task in old.tasks or task in resolve_tag(head, name, old).tasks):
        summary = f"took {task} out of {name}, since it does not answer at revision {new.revision_of(task)}"
    else:
        raise head.earlier(new.revision_of(task)).no_task(task)
    warnings = (f"{one} does not answer under {name}: that version was erased." for one in erased)
    change = Change(kind="tag", summary=summary, warnings=tuple(warnings))

    def propose() -> Proposal:
        return Proposal(
            "tag", head.state.model_copy(update={"tags": head.tags.with_changes({name: new})}), summary, task
        )

    return Plan(change, None if new == old else propose)


def spelled_tag(revision: int, tasks: dict[str, int]) -> str:
    """For example "revision 4, with billing at revision 14"."""
    releases = ", ".join(f"{task} at revision {number}" for task, number in sorted(tasks.items()))
    if not releases:
        return f"revision {revision}"
    return f"only {releases}" if revision == NO_TASKS.revision else f"revision {revision}, with {releases}"
