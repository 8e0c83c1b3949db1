"""A place that can be watched. It lists its files and copies them out, and never changes one."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from qtuning.errors import QTuningError


@dataclass(frozen=True)
class File:
    path: str
    """The path below the source, with forward slashes."""
    size: int
    stamp: str
    """Changes when the content does."""
    modified: float = 0.0


class SourceError(QTuningError):
    """The source did not give what it was asked for. The next tick asks again."""


class ChangedError(SourceError):
    """A file is no longer as it was listed."""


class Source(Protocol):
    location: str
    """The source's name in the log. It holds no credentials."""

    def revision(self) -> str | None:
        """The commit that is read, where there is one. The files of a commit are never half-written."""
        return None

    def files(self) -> list[File]: ...

    def being_written(self, files: Collection[File]) -> set[File]:
        """Those of the files that are known to be open for writing."""
        return set()

    def fetch(self, file: File, target: Path) -> None: ...

    def close(self) -> None:
        """Deletes any local copy that reading made, such as a clone."""
        return
