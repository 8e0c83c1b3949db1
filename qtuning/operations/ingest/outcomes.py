"""Ends an arrival's turn with one entry: learned, held or skipped. Each gives None if the stream moved on meanwhile."""

from qtuning.operations.breakdown import macro_f1_if_uneven, unpredicted_warning
from qtuning.operations.commits import Proposal, commit
from qtuning.operations.exclusions import lifted
from qtuning.operations.inbox import Pending, is_pending, passed, read_pending
from qtuning.operations.ingest.job import Job, learned_by, tip_at
from qtuning.operations.next_version import lifts_erasure
from qtuning.operations.scores import logged_scores
from qtuning.operations.scoring import basis_warning
from qtuning.results import Outcome
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Check, Step, Waiting
from qtuning.workspace.workspace import Workspace


def publish(workspace: Workspace, job: Job, step: Step) -> Outcome | None:
    ref = workspace.store.objects.save(step)
    item, macro_f1 = Pending(job.arrival.number, job.task, job.arrival), macro_f1_if_uneven(step.scores)

    def propose(head: Revision) -> Proposal | None:
        if not _still_due(job.revision, head, item):
            return None
        learned = learned_by(ref, step, head.number + 1)
        rechecked = (item for item in step.rechecked.items() if _same_task(job.revision, head, item[0]))
        scores = dict([*rechecked, (job.task, learned.score)])
        changes = {
            **passed(head, item),
            **tip_at(ref, step),
            "learned": head.learned.with_changes({str(item.number): learned}),
            "tasks": head.tasks.with_changes({job.task: learned}),
            "checks": head.checks.with_changes(
                {name: Check(score=score, revision=learned.revision) for name, score in scores.items()}
            ),
            "retired": head.retired.with_changes({job.task: None} if job.task in head.retired else {}),
            "held": head.held.with_changes(dict.fromkeys(_superseded(workspace, head, job.arrival))),
        }
        if lifts_erasure(job.arrival):
            changes["excluded"] = lifted(head, job.task)
        summary = _summary(job.arrival, step, macro_f1)
        return Proposal("learn", head.state.model_copy(update=changes), summary, job.task, new_steps=1)

    reason = (step.forced and step.forced.reason) or job.arrival.reason
    revision = commit(workspace, propose, reason=reason, flow_run=step.flow_run)
    if revision is None:
        return None
    warnings = [*step.training.report.warnings, basis_warning(step.scores), unpredicted_warning(step.scores)]
    if step.edit and step.edit.base is None:
        warnings.append(f"{job.task} had no live version to append to, so these rows are the whole task.")
    for name, score in step.rechecked.items():
        if (then := job.revision.tasks[name].score) not in (score, None):
            warnings.append(f"{name} scores {score:.4f} here and scored {then:.4f}: the device or the code differs.")
    return _outcome(
        revision,
        item,
        eviction=step.training.eviction,
        macro_f1=macro_f1,
        left_out=step.scores.left_out,
        forced=step.forced,
        warnings=tuple(filter(None, warnings)),
    )


def _summary(arrival: Arrival, step: Step, macro_f1: float | None) -> str:
    """The log's line for a learned arrival. It quotes no row and no label."""
    scores, remarks = step.scores, [step.edit.changes.describe()] if step.edit else []
    if step.edit and step.edit.replace:
        remarks.insert(0, "replacing the task")
    if arrival.erased:
        remarks.append(f"erased rows left out: {arrival.erased:,}")
    summary = f"learned arrival {arrival.number}" + (f" ({'; '.join(remarks)})" if remarks else "")
    summary += ", no score" if scores.score is None else f", {scores.metric} {scores.score:.3f}"
    if scores.estimated:
        summary += " by cross-validation"
    if macro_f1 is not None:
        summary += f", macro-F1 {macro_f1:.3f}"
    if scores.left_out:
        summary += f", without {scores.left_out:,} test rows that are also in training"
    if step.forced:
        summary += f"; forced by {step.forced.by} over the gate: {step.forced.objection}"
    return summary


def hold(workspace: Workspace, base: Revision, item: Pending, reason: str, flow_run: str | None) -> Outcome | None:
    """The reason may quote a row, so it goes into the state and not into the log."""

    def propose(head: Revision) -> Proposal | None:
        if not _still_due(base, head, item):
            return None
        held = head.held.with_changes({str(item.number): Waiting(task=item.task, arrival=item.number, reason=reason)})
        state = head.state.model_copy(update={**passed(head, item), "held": held})
        return Proposal("hold", state, f"held arrival {item.number}", item.task)

    revision = commit(workspace, propose, flow_run=flow_run)
    return _outcome(revision, item, reason=reason) if revision else None


def skip(workspace: Workspace, base: Revision, item: Pending, flow_run: str | None) -> Outcome | None:
    def propose(head: Revision) -> Proposal | None:
        if not _still_due(base, head, item):
            return None
        held = head.held.with_changes(dict.fromkeys(_superseded(workspace, head, item.arrival) if item.arrival else ()))
        state = head.state.model_copy(update={**passed(head, item), "held": held})
        why = "is the old stream's last whole file" if item.arrival and item.arrival.reference else "changes no row"
        return Proposal("skip", state, f"arrival {item.number} {why}", item.task)

    revision = commit(workspace, propose, reason=item.arrival.reason if item.arrival else None, flow_run=flow_run)
    return _outcome(revision, item) if revision else None


def _superseded(workspace: Workspace, head: Revision, arrival: Arrival) -> list[str]:
    """The older held arrivals that this one stands in for.

    `--replace` stands in for all of them, a whole file for other whole files, and a watched file of corrections for its
    own earlier contents. Any other stays held, or its rows would be lost.
    """
    older = [key for key, held in head.held.items() if held.task == arrival.task and held.arrival < arrival.number]
    if arrival.replace or arrival.reference:
        return older if arrival.replace else []
    earlier = ((key, read_pending(workspace.store, int(key)).arrival) for key in older)
    if not arrival.is_edit:
        return [key for key, held in earlier if not (held and held.is_edit)]
    return [
        key for key, held in earlier if held and arrival.is_watched and held.origin.location == arrival.origin.location
    ]


def _still_due(base: Revision, head: Revision, item: Pending) -> bool:
    """Work done on `base` holds for `head` if the arrival is still next, and nothing that it read has changed."""
    return (
        is_pending(head, item.number)
        and all(int(number) >= item.number for number in head.retrying)
        and (head.state.tip, head.state.settings) == (base.state.tip, base.state.settings)
        and head.state.erased == base.state.erased
        and _same_task(base, head, item.task)
    )


def _same_task(base: Revision, head: Revision, name: str) -> bool:
    return base.tasks.get(name) == head.tasks.get(name)


def _outcome(revision: Revision, item: Pending, **fields: object) -> Outcome:
    common = {"task": item.task, "arrival": item.number, "revision": revision.number, "kind": revision.entry.kind}
    return Outcome.model_validate({**common, "scores": logged_scores(revision), **fields})
