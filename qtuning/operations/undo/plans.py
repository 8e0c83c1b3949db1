"""A change is planned, shown, and then published as one entry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from qtuning.operations.commits import Proposal, commit
from qtuning.results import Change
from qtuning.store.revision import Revision
from qtuning.store.schema import Tag
from qtuning.workspace.workspace import Workspace

Confirm = Callable[[Change], bool]


@dataclass(frozen=True)
class Plan:
    change: Change
    """What a person is shown."""
    propose: Callable[[], Proposal | None] | None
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

    if not (published := commit(workspace, propose, reason=reason, flow_run=flow_run)):
        return shown[-1]
    before = workspace.store.revision(published.number - 1).tasks
    scores = {name: (before[name].score, published.tasks[name].score) for name in shown[-1].relearned if name in before}
    return shown[-1].model_copy(update={"revision": published.number, "scores": scores})


def stale_tags(
    head: Revision, first_undone: int, task: str | None = None, tags: Mapping[str, Tag] | None = None
) -> tuple[str, ...]:
    """Warns of each tag that stays on an undone revision, for this task or for any. `tags` replace the head's."""
    warnings = []
    for name, tag in (head.tags if tags is None else tags).items():
        if tag.revision >= first_undone and task not in tag.tasks:
            warnings.append(
                f"The tag {name} stays on revision {tag.revision}, which still answers as it did. "
                "Move it with `qtuning tag`."
            )
        warnings += [
            f"The tag {name} keeps {own} at revision {number}, which still answers as it did. "
            f"Move it with `qtuning tag {name} --task {own}`."
            for own, number in tag.tasks.items()
            if number >= first_undone and task in (None, own)
        ]
    return tuple(warnings)
