"""Deletes rows for good.

First one log entry lists the files to delete, and publishes the tasks as learned again without the rows. Only then are
the files deleted, so a later run can finish for one that died. A record that others refer to gets a *stand-in*: a copy
without the erased text, which is read in its place.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from qtuning.errors import InputError
from qtuning.operations.commits import Proposal, check_reason
from qtuning.operations.erase.findings import Findings
from qtuning.operations.erase.relearning import Relearning
from qtuning.operations.erase.subject import Subject, learnable
from qtuning.operations.exclusions import with_exclusion
from qtuning.operations.ingest.drafts import DRAFTS
from qtuning.operations.ingest.job import Progress, learned_by, tip_at
from qtuning.operations.memory_keys import without_keys
from qtuning.operations.undo.plans import Confirm, Plan, carry_out
from qtuning.operations.versions import store_rows
from qtuning.operations.watch.seen import SEEN, Seen, with_file_keys
from qtuning.results import Change
from qtuning.store.encoding import canonical
from qtuning.store.ledger import Ledger
from qtuning.store.objects import OBJECTS, Erased
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Check, Learned, Retired
from qtuning.store.series import seal, unseal
from qtuning.workspace.workspace import Workspace

FOR_GOOD = (
    "This cannot be undone. It does not reach backups, exports, rebuilt streams or the files that the rows came from."
)


def erase(
    workspace: Workspace,
    task: str | None,
    containing: Sequence[str],
    reason: str | None,
    confirm: Confirm | None,
    progress: Progress | None,
) -> Change:
    """Erases a task's rows, or the rows that hold a string. It repeats until none is left, since more may arrive.

    With neither a task nor a string, it only finishes earlier erasures.
    """
    subject, approvals = Subject(task, containing), list[bool]()
    check_reason(reason)
    if subject.is_in(reason):
        raise InputError("The reason holds the text to erase, and would stay in the log for ever. Word it otherwise.")

    def approved(change: Change) -> bool:
        approvals.append(confirm is None or confirm(change))
        if approvals[-1]:
            workspace.store.backend.require_delete()
        return approvals[-1]

    first = latest = carry_out(workspace, partial(_plan, workspace, subject, progress, True), approved, reason)
    while approvals and approvals[-1]:
        _delete(workspace, subject)
        if latest.revision is None:
            break
        approvals.clear()
        latest = carry_out(workspace, partial(_plan, workspace, subject, progress, False), approved, reason)
        if latest.revision is not None:
            first = _together(first, latest)
    return first


def _plan(workspace: Workspace, subject: Subject, progress: Progress | None, is_first: bool, head: Revision) -> Plan:
    """Searches the store, and plans one erasure.

    Only the first search counts unreferenced prompts as work to do. Otherwise a process that keeps training would keep
    the erasure from ever ending.
    """
    found = Findings(workspace, subject, sweep=is_first)
    if subject.task is not None and all(one.task != subject.task for one in found.inspection.arrivals.values()):
        raise head.no_task(subject.task)
    if not found.is_any:
        left = len(found.inspection.left_over) + len(_scraps(workspace)) + len(_seen_without(workspace, subject))
        if subject.is_empty and is_first and not left:
            raise InputError("Name a task, or give --containing TEXT for the rows that hold it.")
        summary = f"an earlier erasure left {left:,} files to delete" if left else "the store holds no such row"
        change = Change(kind="erase", summary=summary, objects=left, warnings=_beyond_reach(found))
        return Plan(change, (lambda: None) if left else None)
    relearning = Relearning(workspace, head, found, progress)
    counts = {task: len(rows) for task, rows in sorted(found.rows.items())}
    retired, stopped = relearning.tasks(relearning.live, enough_left=False), relearning.tasks_by_tag(enough_left=False)
    summary = f"rows: {sum(counts.values()):,}; files: {found.count:,}"
    change = Change(
        kind="erase",
        summary=f"{summary}; of {', '.join(counts)}" if counts else summary,
        removed=retired,
        relearned=relearning.tasks(relearning.live, enough_left=True),
        relearned_by_tag=relearning.tasks_by_tag(enough_left=True),
        removed_by_tag=stopped,
        rows=sum(counts.values()),
        rows_by_task=counts,
        objects=found.count,
        warnings=(
            FOR_GOOD,
            *(f"{task} is left with too little to learn, so it is retired." for task in retired),
            *(f"Under the tag {name}, too little is left of {', '.join(tasks)}." for name, tasks in stopped.items()),
            *_beyond_reach(found),
        ),
    )
    return Plan(change, partial(_propose, workspace, head, found, relearning, change))


def _propose(workspace: Workspace, head: Revision, found: Findings, relearning: Relearning, change: Change) -> Proposal:
    objects, number = head.objects, head.number + 1
    stand_ins = {ref.key: objects.save(step) for ref, step in found.steps.items()}
    for ref, held in found.reasons.items():
        stand_ins[ref.key] = objects.put(canonical({key: one and one.model_dump() for key, one in held.items()}))
    arrivals = [_without_rows(head, found, arrival) for arrival in found.arrivals]
    stand_ins |= {workspace.store.inbox.key(one.number): objects.put(seal(one)) for one in arrivals}
    for entry in found.entries:
        clean = found.subject.redacted(entry).model_copy(update={"stands_for": entry.hash})
        stand_ins[workspace.store.log.key(entry.number)] = objects.put(seal(clean))
    memories = {ref.key: objects.put(without_keys(objects.get(ref), found.keys)) for ref in found.memories}
    for key, earlier_one in objects.erased.items():
        if earlier_one.stand_in and earlier_one.stand_in.key in memories:
            stand_ins[key] = memories[earlier_one.stand_in.key]
    stand_ins |= memories
    for_head, for_tags = relearning.learn(stand_ins)
    steps, all_steps = [*for_head.values()], [*for_head.values(), *for_tags.values()]

    # A run that died before its entry left these same bytes as orphans.
    named = [*(ref for ref, _ in all_steps), *stand_ins.values()]
    named += [part for _, step in all_steps for part in (step.training.snapshot, step.training.memory)]
    datas = [*(one.data for one in arrivals if one.data), *(step.data for _, step in all_steps)]
    named += [ref for data in datas for ref in data.splits.values()]
    earlier = (objects.erased[key].stand_in for key in stand_ins if key in objects.erased)
    gone = (found.doomed | {ref.key for ref in earlier if ref}) - {ref.key for ref in named}
    erased = {key: Erased(revision=number, stand_in=stand_ins.get(key)) for key in (*sorted(gone), *stand_ins)}

    live: dict[str, Learned | None] = dict.fromkeys(change.removed)
    live |= {step.task: learned_by(ref, step, number) for ref, step in steps}
    checks = {name: Check(score=new.score, revision=number) if new else None for name, new in live.items()}
    retired = Retired(revision=number, unasked=not found.subject.is_whole_task)
    changes: dict[str, Any] = {
        **(tip_at(*steps[-1]) if steps else {}),
        "learned": head.learned.with_changes({str(one.arrival): one for one in live.values() if one}),
        "tasks": head.tasks.with_changes(live),
        "checks": head.checks.with_changes(checks),
        "retired": head.retired.with_changes(dict.fromkeys(change.removed, retired)),
        "relearned": head.relearned.with_changes(
            {old.sha256: learned_by(*new, number) for old, new in for_tags.items()}
        ),
        "erased": Ledger(objects, head.state.erased, Erased).with_changes(erased),
        "excluded": with_exclusion(head, found.subject.task, found.subject.is_whole_task, found.identities),
    }
    task = found.subject.task
    return Proposal("erase", head.state.model_copy(update=changes), change.summary, task, new_steps=len(steps))


def _without_rows(head: Revision, found: Findings, arrival: Arrival) -> Arrival:
    """The arrival's stand-in. It keeps its digest, by which a watcher knows that a file is not new."""
    clean, changes = found.subject.redacted(arrival), dict[str, Any](stands_for=arrival.hash)
    if arrival.data and found.search(arrival.data):
        rest = found.rest_of(arrival.data)
        if rest and not arrival.is_edit:
            rest = learnable(rest, int(str(arrival.settings.get("seed", head.state.settings.seed))))
        changes["data"] = rest and store_rows(head.objects, rest)
        if rest is None:
            changes["error"] = f"(erased at revision {head.number + 1}: too few of its rows are left to learn from)"
    return clean.model_copy(update=changes)


def _delete(workspace: Workspace, subject: Subject) -> None:
    """Deletes every file that the latest revision lists as erased, also those that an earlier run left."""
    head, backend = workspace.head(), workspace.store.backend
    for key in _scraps(workspace):
        backend.delete(key)
    for key, data in _seen_without(workspace, subject).items():
        backend.delete(key)
        backend.replace(key, data)
    for key, erased in head.objects.erased.items():
        in_chain = None if key.startswith(OBJECTS) else erased.stand_in
        if in_chain and backend.read(key) != (record := head.objects.stored(in_chain)):
            backend.replace(key, record)
        backend.delete(key, keep_latest=bool(in_chain))
    if head.state.erased:
        workspace.remove_traces(head)


def _seen_without(workspace: Workspace, subject: Subject) -> dict[str, bytes]:
    """By key, a redacted copy of each record of `watch` whose source or file names hold the text to erase."""
    backend, records = workspace.store.backend, {}
    for key in backend.keys(SEEN):
        if data := backend.read(key):
            seen = unseal(Seen, data, key)
            paths = [name for name in seen.tasks if name.startswith("/")]
            if subject.is_in([seen.source, *paths]):
                records[key] = seal(with_file_keys(seen).model_copy(update={"source": ""}))
    return records


def _scraps(workspace: Workspace) -> list[str]:
    """The keys of training drafts from before the last erasure, and of files that a killed writer left half-written."""
    backend, erased = workspace.store.backend, workspace.store.objects.erased
    last = max((one.revision for one in erased.values()), default=0)
    drafts = [key for key in backend.keys(DRAFTS) if key < f"{DRAFTS}{last:08d}"]
    return [*drafts, *backend.keys("tmp/")] if erased else []


def _beyond_reach(found: Findings) -> tuple[str, ...]:
    """Warnings about the copies that this erasure leaves in the store."""
    entries = (one for one in found.inspection.entries.values() if found.subject.is_in(one.task))
    named = [f"The task's name at revision {one.number} holds the text, and stays." for one in entries]
    shared = [f"{task} has the very same rows, and keeps them. Erase it too." for task in found.shared]
    return (*named[:5], *shared)


def _together(first: Change, second: Change) -> Change:
    """One result for two rounds of an erasure."""
    summary = f"{first.summary}; then, of what arrived meanwhile, {second.summary}"
    lists: dict[str, Any] = {
        name: [*dict.fromkeys(getattr(first, name) + getattr(second, name))] for name in ("removed", "relearned")
    }
    scores = second.scores | {
        name: (old, second.scores.get(name, (0, new))[1]) for name, (old, new) in first.scores.items()
    }
    for name in ("removed_by_tag", "relearned_by_tag"):
        one, other = getattr(first, name), getattr(second, name)
        lists[name] = {tag: [*dict.fromkeys(one.get(tag, []) + other.get(tag, []))] for tag in one | other}
    more = {"revision": second.revision, "objects": first.objects + second.objects, "scores": scores}
    return first.model_copy(update={"summary": summary, **lists, **more})
