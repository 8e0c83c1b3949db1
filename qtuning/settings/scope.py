"""What a field of the schema carries in its annotation: one scope, and for a later addition, its absence."""

from dataclasses import dataclass
from enum import Enum


class Scope(Enum):
    INIT = "init"
    """Fixed when the stream starts."""
    STREAM = "stream"
    """Changed by a revision."""
    TASK = "task"
    """Given with one arrival. The stream's value, which a revision changes, is the default."""
    MACHINE = "machine"
    """Kept in the workspace and never rolled back."""


@dataclass(frozen=True)
class Absent:
    """The value that keeps the behaviour of a stream which was stored before the setting existed."""

    value: object
