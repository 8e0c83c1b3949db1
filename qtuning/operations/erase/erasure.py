"""Deletes rows for good. One entry lists what goes and publishes the tasks without it, before anything is deleted."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from qtuning.errors import InputError
from qtuning.operations.commits import Proposal, check_reason
from qtuning.operations.erase.findings import Findings
from qtuning.operations.erase.subject import Subject, learnable
from qtuning.operations.ingest.drafts import DRAFTS
from qtuning.operations.ingest.job import Job, Progress, learned_by, tip_at
from qtuning.operations.undo.plans import Confirm, Plan, carry_out
from qtuning.operations.versions import store_rows
from qtuning.records import Edit, RowChanges
from qtuning.results import Change
from qtuning.store.encoding import canonical
from qtuning.store.ledger import Ledger
from qtuning.store.objects import OBJECTS, Erased, Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Check, Learned, Retired, Step
from qtuning.store.series import seal
from qtuning.tasks.data import TaskData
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
    """An arrival can land beside the entry, so it searches again until it finds nothing."""
    subject, approvals = Subject(task, containing), list[bool]()
    check_reason(reason)
    if subject.is_in(reason):
        raise InputError("The reason holds the text to erase, and would stay in the log for ever. Word it otherwise.")

    def approved(change: Change) -> bool:
        approvals.append(confirm is None or confirm(change))
        if approvals[-1]:
            workspace.store.backend.require_delete()
        return approvals[-1]

    first = latest = carry_out(workspace, partial(_plan, workspace, subject, progress), approved, reason)
    while approvals and approvals[-1]:
        _delete(workspace)
        if latest.revision is None:
            break
        approvals.clear()
        latest = carry_out(workspace, partial(_plan, workspace, subject, progress), approved, reason)
        if latest.revision is not None:
            first = _together(first, latest)
    return first


def _plan(workspace: Workspace, subject: Subject, progress: Progress | None, head: Revision) -> Plan:
    found = Findings(workspace, subject)
    if subject.task is not None and all(one.task != subject.task for one in found.inspection.arrivals.values()):
        raise head.no_task(subject.task)
    if not found.is_any:
        left = len(found.inspection.left_over) + len(_scraps(workspace))
        summary = f"an earlier erasure left {left:,} files to delete" if left else "the store holds no such row"
        change = Change(kind="erase", summary=summary, objects=left, warnings=_beyond_reach(found))
        return Plan(change, (lambda: None) if left else None)
    rests = {}
    for version in (one for one in head.live if subject.covers(one.task)):
        step = head.objects.load(version.step, Step)
        if found.search(step.data):
            rests[version.task] = (rest := found.rest_of(step.data)) and learnable(rest, step.training.settings.seed)
    counts = {task: len(rows) for task, rows in sorted(found.rows.items())}
    retired = [task for task, rest in rests.items() if rest is None]
    change = Change(
        kind="erase",
        summary=f"rows: {sum(counts.values()):,}; files: {found.count:,}" + f"; of {', '.join(counts)}" * bool(counts),
        removed=retired,
        relearned=[task for task in rests if task not in retired],
        rows=sum(counts.values()),
        rows_by_task=counts,
        objects=found.count,
        warnings=(
            FOR_GOOD,
            *(f"{task} is left with too little to learn, so it is retired." for task in retired),
            *_beyond_reach(found),
        ),
    )
    return Plan(change, partial(_propose, workspace, head, found, rests, change, progress))


def _propose(
    workspace: Workspace,
    head: Revision,
    found: Findings,
    rests: dict[str, TaskData | None],
    change: Change,
    progress: Progress | None,
) -> Proposal:
    objects, number = head.objects, head.number + 1
    stand_ins = {ref.key: objects.save(step) for ref, step in found.steps.items()}
    for ref, held in found.reasons.items():
        stand_ins[ref.key] = objects.put(canonical({key: one and one.model_dump() for key, one in held.items()}))
    arrivals = [_without_rows(head, found, arrival) for arrival in found.arrivals]
    stand_ins |= {workspace.store.inbox.key(one.number): objects.put(seal(one)) for one in arrivals}
    steps = _relearn(workspace, head, found, rests, progress)

    # A run that died before its entry left these same bytes as orphans.
    named = [*(ref for ref, _ in steps), *stand_ins.values()]
    named += [part for _, step in steps for part in (step.training.snapshot, step.training.memory)]
    datas = [*(one.data for one in arrivals if one.data), *(step.data for _, step in steps)]
    named += [ref for data in datas for ref in data.splits.values()]
    earlier = (objects.erased[key].stand_in for key in stand_ins if key in objects.erased)
    gone = (found.doomed | {ref.key for ref in earlier if ref}) - {ref.key for ref in named}
    erased = {key: Erased(revision=number, stand_in=stand_ins.get(key)) for key in (*sorted(gone), *stand_ins)}

    live: dict[str, Learned | None] = dict.fromkeys(change.removed)
    live |= {step.task: learned_by(ref, step, number) for ref, step in steps}
    checks = {name: Check(score=new.score, revision=number) if new else None for name, new in live.items()}
    changes: dict[str, Any] = {
        **(tip_at(*steps[-1]) if steps else {}),
        "learned": head.learned.with_changes({str(one.arrival): one for one in live.values() if one}),
        "tasks": head.tasks.with_changes(live),
        "checks": head.checks.with_changes(checks),
        "retired": head.retired.with_changes(dict.fromkeys(change.removed, Retired(revision=number))),
        "erased": Ledger(objects, head.state.erased, Erased).with_changes(erased),
    }
    task = found.subject.task
    return Proposal("erase", head.state.model_copy(update=changes), change.summary, task, new_steps=len(steps))


def _without_rows(head: Revision, found: Findings, arrival: Arrival) -> Arrival:
    """It keeps its digest, by which a watcher knows that a file is not new."""
    clean, changes = found.subject.redacted(arrival), dict[str, Any](stands_for=arrival.hash)
    if arrival.data and found.search(arrival.data):
        rest = found.rest_of(arrival.data)
        if rest and not arrival.append:
            rest = learnable(rest, int(str(arrival.settings.get("seed", head.state.settings.seed))))
        changes["data"] = rest and store_rows(head.objects, rest)
        if rest is None:
            changes["error"] = f"(erased at revision {head.number + 1}: too few of its rows are left to learn from)"
    return clean.model_copy(update=changes)


def _relearn(
    workspace: Workspace, head: Revision, found: Findings, rests: dict[str, TaskData | None], progress: Progress | None
) -> list[tuple[Ref, Step]]:
    """As corrections are: at the end of the stream, and not from their own old prompts. The gate does not apply."""
    steps: list[tuple[Ref, Step]] = []
    for task, rest in rests.items():
        if rest is None:
            continue
        from qtuning.operations.ingest.stages import Stages

        old = head.objects.load(head.tasks[task].step, Step)
        arrival = found.subject.redacted(workspace.store.inbox.get(old.arrival))
        own, dropped = (old.edit or arrival).settings, sum(old.data.rows.values()) - sum(rest.counts.values())
        edit = Edit(base=old.arrival, relabel=None, changes=RowChanges(dropped=dropped), settings=own, erasure=True)
        job = Job.on(head, arrival, (store_rows(head.objects, rest), edit))
        for ref, last in steps[-1:]:
            job = replace(job, parent=ref, position=last.position + 1, before=last.training.memory)
        stages = Stages(workspace, progress)
        step = stages.evaluate(job, stages.learn(job), {})
        steps.append((head.objects.save(step), step))
    return steps


def _delete(workspace: Workspace) -> None:
    """All that the head lists, so that it also finishes for a run that died."""
    head, backend = workspace.head(), workspace.store.backend
    for key in _scraps(workspace):
        backend.delete(key)
    for key, erased in head.objects.erased.items():
        in_chain = None if key.startswith(OBJECTS) else erased.stand_in
        if in_chain and backend.read(key) != (record := head.objects.stored(in_chain)):
            backend.replace(key, record)
        backend.delete(key, keep_latest=bool(in_chain))
    workspace.remove_traces(head)


def _scraps(workspace: Workspace) -> list[str]:
    """The drafts from before the last erasure; and with them, files that a killed writer left half-written."""
    backend, erased = workspace.store.backend, workspace.store.objects.erased
    last = max((one.revision for one in erased.values()), default=0)
    drafts = [key for key in backend.keys(DRAFTS) if key < f"{DRAFTS}{last:08d}"]
    return [*drafts, *backend.keys("tmp/")] if erased else []


def _beyond_reach(found: Findings) -> tuple[str, ...]:
    entries = (one for one in found.inspection.entries.values() if found.subject.is_in([one.reason, one.task]))
    named = [f"The reason or the task's name at revision {one.number} holds the text, and stays." for one in entries]
    shared = [f"{task} has the very same rows, and keeps them. Erase it too." for task in found.shared]
    return (*named[:5], *shared)


def _together(first: Change, second: Change) -> Change:
    summary = f"{first.summary}; then, of what arrived meanwhile, {second.summary}"
    lists = {name: [*dict.fromkeys(getattr(first, name) + getattr(second, name))] for name in ("removed", "relearned")}
    scores = second.scores | {
        name: (old, second.scores.get(name, (0, new))[1]) for name, (old, new) in first.scores.items()
    }
    more = {"revision": second.revision, "objects": first.objects + second.objects, "scores": scores}
    return first.model_copy(update={"summary": summary, **lists, **more})
