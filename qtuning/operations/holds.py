"""Words the reason for which an arrival is held, with the exact commands to go on with."""

import shlex

from qtuning.errors import GateError, QTuningError, VersionError
from qtuning.operations.inbox import Pending


def hold_reason(item: Pending, error: QTuningError) -> str:
    task = shlex.quote(item.task)
    if isinstance(error, GateError):
        return (
            f"{error} A plain retry would meet the same gate. Publish it all the same with "
            f"`qtuning retry {task} --force --reason WHY`, or drop it with `qtuning discard {task}`."
        )
    if isinstance(error, VersionError):
        return f"{error} A retry would meet the same check. First drop this arrival with `qtuning discard {task}`."
    if item.arrival and item.arrival.data is None and not item.arrival.relabel:
        return f"{error} A retry cannot help. Give the rows again, or drop this arrival with `qtuning discard {task}`."
    return with_advice(item.task, str(error))


def with_advice(task: str, cause: str) -> str:
    """The reason for a hold that a retry may clear."""
    task = shlex.quote(task)
    return f"{cause} Put it back in line with `qtuning retry {task}`, or drop it with `qtuning discard {task}`."
