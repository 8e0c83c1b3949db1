"""The quality gate, which decides whether a trained version may go live."""

import math
from collections.abc import Iterator
from statistics import NormalDist, fmean
from typing import NamedTuple

import pyarrow as pa

from qtuning.errors import DamagedStoreError, DataError, GateError
from qtuning.operations.breakdown import by_label
from qtuning.operations.comparison import SIGNIFICANCE, Side, VersionPair
from qtuning.operations.ingest.job import Job
from qtuning.operations.versions import load_rows, rows_of
from qtuning.records import Scores
from qtuning.store.schema import Step
from qtuning.tasks.labels import only_among
from qtuning.workspace.workspace import Workspace


class Objection(NamedTuple):
    cause: str
    """Quotes no row and no label, so that it can go into the log."""
    message: str | None = None
    """What the hold says, where that is more than the cause."""


def through_gate(workspace: Workspace, job: Job, step: Step) -> Step:
    """Raises `GateError` at the first objection. If someone forced the arrival, the step records that instead."""
    if (objection := next(_objections(workspace, job, step), None)) is None:
        return step
    waiting = job.revision.retrying.get(str(job.arrival.number))
    if not (waiting and waiting.forced):
        raise GateError(objection.message or objection.cause)
    return step.model_copy(update={"forced": waiting.forced.model_copy(update={"objection": objection.cause})})


def _objections(workspace: Workspace, job: Job, step: Step) -> Iterator[Objection]:
    gate, score = job.settings.gate, step.scores.score
    if step.training.report.collapsed:
        cause = "Training collapsed: rows with different labels get the same probabilities."
        yield Objection(cause, f"{cause} Check that the texts tell the labels apart, or lower train.rate.")
    if gate.min_score is not None and score is None:
        yield Objection(f"It has no labelled row to score it on, so it cannot meet gate.min_score={gate.min_score}.")
    if gate.min_score is not None and score is not None and score < gate.min_score:
        yield Objection(f"It scored {score:.3f}, below gate.min_score={gate.min_score}.")
    if gate.min_recall is not None:
        recalls = [(s.recall, label, s.rows) for label, s in by_label(step.scores).items() if s.recall is not None]
        if low := sorted(found for found in recalls if found[0] < gate.min_recall):
            (recall, label, rows), others = low[0], f" So are {len(low) - 1:,} more." if low[1:] else ""
            yield Objection(
                f"The recall of a label is {recall:.3f}, below gate.min_recall={gate.min_recall}.",
                f"The recall of {label!r} is {recall:.3f} on its {rows:,} test rows, below "
                f"gate.min_recall={gate.min_recall}.{others}",
            )
    if job.task in job.revision.tasks:
        yield from _against_live(workspace, job, step)


def _against_live(workspace: Workspace, job: Job, step: Step) -> Iterator[Objection]:
    """`gate.max_drop` says how much worse a version may be. Without it, it may not be conclusively worse."""
    head, max_drop = job.revision, job.settings.gate.max_drop
    new = Side(workspace.answerer(head, step.training.snapshot), load_rows(head.objects, step.data))
    try:
        old = Side(workspace.answerer(head, head.tasks[job.task].snapshot), rows_of(head, job.task))
        pair = VersionPair(old, new, step.scores.metric, 2 * SIGNIFICANCE)  # Only a fall matters: one-sided.
    except (DataError, DamagedStoreError) as error:
        if max_drop is not None or not job.arrival.replace:
            yield Objection(cause := "The gate cannot compare it with the live version.", f"{cause} {error}")
        return

    def fair(table: pa.Table) -> pa.Table:
        """The table without the rows of labels that `--replace` or a relabel has removed."""
        lets_go = job.arrival.replace or job.arrival.relabel
        return table.filter(pa.array(only_among(table, new.rows.labels))) if lets_go else table

    if step.scores.estimated and not len(fair(pair.rows(of_before=True, of_after=True))):
        before = head.objects.load(head.tasks[job.task].step, Step).scores
        if old.rows.labels == new.rows.labels and _has_fallen(before, step.scores, max_drop):
            yield Objection(
                f"Its cross-validated score is {step.scores.score:.3f}, and the live version's {before.score:.3f}."
            )
        return
    if max_drop is None:
        found = pair.compare(fair(pair.rows(of_before=True, of_after=True)))
        if found.is_worse:
            rows = f": it breaks {len(found.broken):,} and fixes {len(found.fixed):,}" if found.broken else ""
            yield Objection(
                f"It scored {found.after:.3f} where the live version scores {found.before:.3f}, on the same "
                f"{found.rows:,} rows{rows}."
            )
        return
    tables = {
        "new": fair(pair.rows(of_before=False, of_after=True)),
        "old": fair(pair.rows(of_before=True, of_after=False)),
    }
    if not any(map(len, tables.values())):
        tables = {"new": new.rows.scored}
    elif tables["old"].equals(tables["new"]):
        del tables["old"]
    for which, table in tables.items():
        found = pair.compare(table)
        if found.before is not None and found.after is not None and round(found.before - found.after, 9) > max_drop:
            yield Objection(
                f"It scored {found.after:.3f} where the old version scores {found.before:.3f}, on {found.rows} of the "
                f"{which} version's test rows: a loss above gate.max_drop={max_drop}."
            )


def _has_fallen(before: Scores, after: Scores, max_drop: float | None) -> bool:
    """For two scores on different rows: by more than `max_drop`, or else conclusively, by a one-sided z-test."""
    if before.score is None or after.score is None:
        return False
    pooled = fmean([before.score, after.score], [before.rows, after.rows])
    error = math.sqrt(pooled * (1 - pooled) * (1 / before.rows + 1 / after.rows))
    return before.score - after.score > (
        NormalDist().inv_cdf(1 - SIGNIFICANCE) * error if max_drop is None else max_drop
    )
