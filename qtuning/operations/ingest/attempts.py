"""Counts the runs that a piece of work did not survive, so that an arrival which kills the process blocks no other."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from qtuning.errors import QTuningError, TrainingError
from qtuning.workspace.workspace import Workspace

ATTEMPTS = 3


class Marks(Protocol):
    """A run marks its work while it is at it. A mark that outlives its run is a death."""

    def deaths(self, work: str) -> int: ...

    def mark(self, work: str) -> None: ...

    def unmark(self, work: str) -> None: ...

    def clear(self, work: str) -> None:
        """The work has had its answer, so a later try starts from no deaths."""


@contextmanager
def attempt(marks: Marks, work: str) -> Iterator[None]:
    require_lives(marks, work)
    marks.mark(work)
    try:
        yield
    except BaseException as error:
        # Our own errors, faults of the machine and requests to stop say nothing against the arrival.
        if isinstance(error, QTuningError | OSError) or not isinstance(error, Exception):
            marks.unmark(work)
        raise
    marks.unmark(work)


def require_lives(marks: Marks, work: str) -> None:
    if (died := marks.deaths(work)) >= ATTEMPTS:
        raise TrainingError(f"The process died {died} times while working on it. Check its size and the memory limit.")


class FileMarks:
    """Use it under the workspace's ingest lock: a mark found then was left by a run that died."""

    def __init__(self, workspace: Workspace) -> None:
        self.root = workspace.private / "attempts"

    def deaths(self, work: str) -> int:
        return len(list((self.root / work).glob("*")))

    def mark(self, work: str) -> None:
        (self.root / work).mkdir(parents=True, exist_ok=True)
        (self.root / work / str(self.deaths(work))).touch()

    def unmark(self, work: str) -> None:
        (self.root / work / str(self.deaths(work) - 1)).unlink(missing_ok=True)

    def clear(self, work: str) -> None:
        shutil.rmtree(self.root / work, ignore_errors=True)
