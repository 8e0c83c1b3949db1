"""What the user says about how to read a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table.

    `text`, `text_pair`, `label`, `target` and `entities` each take a column's name, or its number from 1. With `None`
    the column is found by its usual names, and "" says that the table has no such column.
    """

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    target: str | None = None
    skip_bad_rows: bool = False
    no_header: bool = False
    label_separator: str | None = None
    """What joins several labels in one cell. "" says that each cell is one label, whatever it looks like."""
    encoding: str | None = None
    """The encoding of text files that are not UTF-8, by a name that Python knows, such as "cp1252"."""
    entities: str | None = None


@dataclass(frozen=True)
class Inherited(ReadOptions):
    """The options for more rows of a known task, with what the task remembers of its earlier files."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The task's column for each role. A table that has all of them is read by them."""
    several: bool = False
    """Whether the task has several labels a row, even if none of these rows does."""
    appending: bool = False
    """Whether the rows are appended. A blank label cell then means "not answered yet", and not "no label applies"."""
    task_encoding: str | None = None
    """The encoding that the user named for an earlier file. It is used where this file's cannot be detected."""


INPUTS = ("text", "text_pair")
ANSWERS = ("label", "target", "entities")
ROLES = (*INPUTS, *ANSWERS)
DEFAULT_OPTIONS = ReadOptions()


def with_task_encoding(options: ReadOptions, encoding: str | None) -> Inherited:
    """Adds the encoding that a task remembers to the options."""
    inherited = options if isinstance(options, Inherited) else Inherited(**vars(options))
    return replace(inherited, task_encoding=encoding)


def known_encoding(options: ReadOptions) -> str | None:
    """The encoding that the user names now, or else the one that the task remembers."""
    return options.encoding or (options.task_encoding if isinstance(options, Inherited) else None)
