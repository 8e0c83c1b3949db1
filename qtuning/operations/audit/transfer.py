"""What the stream gained for a task: it is trained again as a stream's first, and nothing is kept."""

from collections.abc import Callable

from qtuning.inference.answerer import Answerer
from qtuning.operations.versions import load_rows
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned, Step
from qtuning.training.task import Task
from qtuning.training.train import train
from qtuning.workspace.workspace import Workspace


def score_alone(
    workspace: Workspace, revision: Revision, task: Learned, progress: Callable[[int, int], None] | None
) -> float:
    """The score that a task gets when it is trained with its own rows and settings, and no earlier task."""
    step = revision.objects.load(task.step, Step)
    rows, backbone = load_rows(revision.objects, step.data), workspace.engine(revision).backbone
    if step.parent is None:  # It was trained alone.
        return workspace.answerer(revision, task.snapshot).score(rows.scored).measured
    settings = step.training.settings
    trained = train(backbone, None, Task.of(task.task, rows), settings, progress=progress)
    return Answerer(backbone, trained.snapshot).score(rows.scored).measured
