"""What the user says about how to read a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReadOptions:
    """Each role is a column's name or its number from 1. `None` finds it by its usual names, and "" means none."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    target: str | None = None
    skip_bad_rows: bool = False
    no_header: bool = False
    label_separator: str | None = None
    """What joins several labels in one cell. "" says that each cell is one label, whatever it looks like."""


@dataclass(frozen=True)
class Inherited(ReadOptions):
    """For more rows of a known task. A table that has the task's own columns is read by those."""

    columns: Mapping[str, str] = field(default_factory=dict)
    several: bool = False
    """Whether the task has several labels a row, even if none of these rows does."""
    appending: bool = False
    """If so, a blank cell is a row that nobody has answered yet, and not one with no label."""


ROLES = ("text", "text_pair", "label", "target")
DEFAULT_OPTIONS = ReadOptions()
