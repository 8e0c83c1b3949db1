"""Ends an arrival's turn with one entry: learned, held or skipped. Each gives None if the stream moved on meanwhile."""

from qtuning.operations.breakdown import macro_f1_if_uneven, unpredicted_warning
from qtuning.operations.commits import Proposal, commit
from qtuning.operations.inbox import Pending, is_pending, passed, read_pending
from qtuning.operations.ingest.job import Job, learned_by, tip_at
from qtuning.operations.scores import logged_scores
from qtuning.results import Outcome
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Check, Step, Waiting
from qtuning.tasks.report import few_rows_warning
from qtuning.workspace.workspace import Workspace


def publish(workspace: Workspace, job: Job, step: Step) -> Outcome | None:
    ref = workspace.store.objects.save(step)
    item, macro_f1 = Pending(job.arrival.number, job.task, job.arrival), macro_f1_if_uneven(step.scores)

    def propose(head: Revision) -> Proposal | None:
        if not _still_due(job.revision, head, item):
            return None
        learned = learned_by(ref, step, head.number + 1)
        scores = {name: score for name, score in step.rechecked.items() if _same_task(job.revision, head, name)}
        scores[job.task] = learned.score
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
        edit = f" ({step.edit.changes.describe()})" if step.edit else ""
        summary = f"learned arrival {item.number}{edit}, {step.scores.metric} {learned.score:.3f}"
        summary += "" if macro_f1 is None else f", macro-F1 {macro_f1:.3f}"
        return Proposal("learn", head.state.model_copy(update=changes), summary, job.task, new_steps=1)

    revision = commit(workspace, propose, reason=job.arrival.reason, flow_run=step.flow_run)
    if revision is None:
        return None
    warnings = [*step.training.report.warnings, few_rows_warning(step.scores.rows), unpredicted_warning(step.scores)]
    if step.edit and step.edit.base is None:
        warnings.append(f"{job.task} had no live version to append to, so these rows are the whole task.")
    for name, score in step.rechecked.items():
        if score != (then := job.revision.tasks[name].score):
            warnings.append(f"{name} scores {score:.4f} here and scored {then:.4f}: the device or a library differs.")
    return _outcome(
        revision, item, eviction=step.training.eviction, macro_f1=macro_f1, warnings=tuple(filter(None, warnings))
    )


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
        return Proposal("skip", state, f"arrival {item.number} changes no row", item.task)

    revision = commit(workspace, propose, flow_run=flow_run)
    return _outcome(revision, item) if revision else None


def _superseded(workspace: Workspace, head: Revision, arrival: Arrival) -> list[str]:
    """The held arrivals that this one stands in for: a whole version for all older ones, and a watched file of
    corrections for its own earlier contents. Any other append or relabel leaves them, or their rows would be lost.
    """
    older = [key for key, held in head.held.items() if held.task == arrival.task and held.arrival < arrival.number]
    if not arrival.is_edit:
        return older
    earlier = ((key, read_pending(workspace.store, int(key)).arrival) for key in older if arrival.origin.fingerprint)
    return [key for key, held in earlier if held and held.origin.location == arrival.origin.location]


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
