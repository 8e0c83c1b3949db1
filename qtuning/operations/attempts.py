"""Counts the runs that an arrival did not survive, so that one which kills the process cannot block the inbox."""

from collections.abc import Iterator
from contextlib import contextmanager

from qtuning.errors import QTuningError, TrainingError
from qtuning.operations.workspace import Workspace

ATTEMPTS = 3


@contextmanager
def attempt(workspace: Workspace, arrival: int) -> Iterator[None]:
    """Call it under the workspace's ingest lock: a mark found then was left by a run that died."""
    marks = workspace.private / "attempts" / str(arrival)
    marks.mkdir(parents=True, exist_ok=True)
    died = len(list(marks.iterdir()))
    if died >= ATTEMPTS:
        raise TrainingError(f"The process died {died} times while learning it. Check its size and the memory limit.")
    mark = marks / str(died)
    mark.touch()
    try:
        yield
    except (QTuningError, OSError, KeyboardInterrupt, SystemExit):  # Orderly ends, and faults of the machine.
        mark.unlink()
        raise
    mark.unlink()


def clear_attempts(workspace: Workspace, arrival: int) -> None:
    marks = workspace.private / "attempts" / str(arrival)
    if marks.is_dir():
        for mark in marks.iterdir():
            mark.unlink()
        marks.rmdir()
