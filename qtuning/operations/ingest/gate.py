"""The optional checks that a trained prompt must pass before it is published."""

from qtuning.errors import InputError, TrainingError
from qtuning.operations.ingest.job import Job
from qtuning.operations.ingest.stages import rescore
from qtuning.records import Scores
from qtuning.workspace.workspace import Workspace


def check_gate(workspace: Workspace, job: Job, scores: Scores) -> None:
    gate, old, score = job.settings.gate, job.revision.tasks.get(job.task), scores.score
    if gate.min_score is not None and score < gate.min_score:
        raise TrainingError(f"It scored {score:.3f}, below gate.min_score={gate.min_score}.")
    if gate.max_drop is None or old is None:
        return
    workspace.engine(job.revision)  # A model that does not load is not this arrival's fault.
    try:
        before = rescore(workspace, job.revision, old.snapshot, job.data.test).metrics.get(scores.metric)
    except InputError as error:
        raise TrainingError(f"gate.max_drop needs the old version's score on the new test rows: {error}") from error
    if before is None:
        raise TrainingError(f"gate.max_drop cannot compare the versions: the old one's kind has no {scores.metric}.")
    if round(before - score, 9) > gate.max_drop:
        raise TrainingError(
            f"It scored {score:.3f} where the old version scores {before:.3f} on the same rows, "
            f"a loss above gate.max_drop={gate.max_drop}."
        )
