"""Where a setting may be changed. Each field of the schema carries one scope in its annotation."""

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
