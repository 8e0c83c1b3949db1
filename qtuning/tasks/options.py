"""What the user says about how to read a table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """Each role names a column. `None` finds it by its usual names, and "" says that there is none."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    target: str | None = None
    skip_bad_rows: bool = False


DEFAULT_OPTIONS = ReadOptions()
