"""Task data that has been found and opened, and not yet read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qtuning.tasks.sheet import Sheet


@dataclass(frozen=True)
class Source:
    name: str
    """How messages refer to it."""
    origin: str
    """How the log refers to it."""
    splits: Mapping[str, Sequence[Sheet]]
    """Several sheets in a split are its shards, in order."""
    revision: str | None = None
    notes: tuple[str, ...] = ()
