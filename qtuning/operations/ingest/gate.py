"""The optional checks that a trained prompt must pass before it is published."""

from qtuning.errors import DataError, TrainingError
from qtuning.operations.breakdown import by_label
from qtuning.operations.comparison import Side, VersionPair
from qtuning.operations.ingest.job import Job
from qtuning.operations.versions import load_rows, rows_of
from qtuning.store.schema import Step
from qtuning.workspace.workspace import Workspace


def check_gate(workspace: Workspace, job: Job, step: Step) -> None:
    gate, head, score = job.settings.gate, job.revision, step.scores.score
    if gate.min_score is not None and score < gate.min_score:
        raise TrainingError(f"It scored {score:.3f}, below gate.min_score={gate.min_score}.")
    if gate.min_recall is not None:
        recalls = [(s.recall, label, s.rows) for label, s in by_label(step.scores).items() if s.recall is not None]
        if low := sorted(found for found in recalls if found[0] < gate.min_recall):
            (recall, label, rows), others = low[0], f" So are {len(low) - 1:,} more." * (len(low) > 1)
            raise TrainingError(
                f"The recall of {label!r} is {recall:.3f} on its {rows:,} test rows, below "
                f"gate.min_recall={gate.min_recall}.{others}"
            )
    if gate.max_drop is None or job.task not in head.tasks:
        return
    old = Side(workspace.answerer(head, head.tasks[job.task].snapshot), rows_of(head, job.task))
    new = Side(workspace.answerer(head, step.training.snapshot), load_rows(head.objects, step.data))
    try:
        pair = VersionPair(old, new, step.scores.metric)
    except DataError as error:
        raise TrainingError(f"gate.max_drop cannot compare the versions. {error}") from error
    # A relabel's test rows are the old ones, less any that it was told to drop.
    tables = {"new": pair.rows(of_before=False, of_after=True)}
    tables |= {"old": pair.rows(of_before=not job.arrival.relabel, of_after=False)}
    if not any(map(len, tables.values())):
        tables = {"new": new.rows.test}
    elif tables["old"].equals(tables["new"]):
        del tables["old"]
    for which, table in tables.items():
        found = pair.compare(table)
        if (
            found.before is not None
            and found.after is not None
            and round(found.before - found.after, 9) > gate.max_drop
        ):
            raise TrainingError(
                f"It scored {found.after:.3f} where the old version scores {found.before:.3f}, on {found.rows} of the "
                f"{which} version's test rows: a loss above gate.max_drop={gate.max_drop}."
            )
