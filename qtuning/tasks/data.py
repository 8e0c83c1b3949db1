"""A task's rows, read and split."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from qtuning.records import TaskKind


@dataclass(frozen=True)
class TaskData:
    """Three tables of string columns: `text`, `text_pair` if any, and `label` or `target` as the kind has them."""

    kind: TaskKind
    train: pa.Table
    validation: pa.Table
    """Empty unless the user gave such rows."""
    test: pa.Table
    labels: tuple[str, ...] = ()
    """The training labels, sorted."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The source's column for each role."""
    skipped: int = 0
    origin: str = ""
    revision: str | None = None
    """The commit of a Hub dataset, or the version of an S3 object."""
    notes: tuple[str, ...] = ()
    """What the reader decided or left out, for the user to confirm. They may quote rows."""

    @property
    def splits(self) -> dict[str, pa.Table]:
        return {"train": self.train, "validation": self.validation, "test": self.test}
