"""Which earlier tasks an arrival runs again."""

from collections.abc import Sequence
from contextlib import suppress

from qtuning.errors import DamagedStoreError
from qtuning.operations.ingest.job import Job
from qtuning.operations.ingest.stages import versions
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned

USUAL_ROWS, MOST_ROWS = 500, 2000


def due_for_check(job: Job) -> list[Learned]:
    """The earlier tasks that fit the row budget, those checked longest ago first."""
    head, budget = job.revision, job.settings.evaluation.budget
    earlier = sorted((t for t in head.live if t.task != job.task), key=lambda task: head.checks[task.task].revision)
    if budget == "all":
        return earlier
    room, due = _automatic_budget(head, earlier) if budget == "auto" else budget, []
    for task in earlier:
        if 0 < task.test_rows <= room:
            due.append(task)
            room -= task.test_rows
    return due


def _automatic_budget(head: Revision, earlier: Sequence[Learned]) -> int:
    """The test rows to run again: more after an upgrade, since only new code can change a stored snapshot's score."""
    first = next((task for task in earlier if 0 < task.test_rows <= MOST_ROWS), None)
    if first is None:
        return 0
    with suppress(DamagedStoreError):  # Damage to old history must not stop the learning.
        checked = head.earlier(head.checks[first.task].revision)
        if [step.training.versions for _, step in checked.steps(1)] == [versions()]:
            return max(USUAL_ROWS, first.test_rows)
    return MOST_ROWS
