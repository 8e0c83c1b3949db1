"""The annotations on a setting: its scope, its value in streams that are older than it, or that it is obsolete."""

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


@dataclass(frozen=True)
class Obsolete:
    """Marks a value that older stores hold. It is read and written back, but cannot be listed or set."""
