"""What the user says about how to read a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReadOptions:
    """Each role names a column. `None` finds it by its usual names, and "" says that there is none."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    target: str | None = None
    skip_bad_rows: bool = False


@dataclass(frozen=True)
class Inherited(ReadOptions):
    """For more rows of a known task. A table that has the task's own columns is read by those."""

    columns: Mapping[str, str] = field(default_factory=dict)


ROLES = ("text", "text_pair", "label", "target")
DEFAULT_OPTIONS = ReadOptions()
