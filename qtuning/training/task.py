"""What training is given, and how repeated rows are taken out of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from qtuning.errors import InputError
from qtuning.records import Edit, TaskKind
from qtuning.tasks.data import TaskData
from qtuning.tasks.kinds import kind_of
from qtuning.tasks.twins import twin_keys, without_twins


@dataclass(frozen=True)
class Task:
    name: str
    kind: TaskKind
    train: pa.Table
    validation: pa.Table | None = None
    edit: Edit | None = None
    """How this version differs from the task's last one, if there was one."""
    weights: Sequence[float] | None = None
    """One for each training row. Only their ratios count, and a row of weight 0 is left out."""
    names: pa.Table | None = None
    """Labels with their descriptions, as `tasks/label_names.py` keeps them. They need no rows."""
    pool: pa.Table | None = None
    """Unlabelled texts."""

    @classmethod
    def of(cls, name: str, rows: TaskData, edit: Edit | None = None) -> Self:
        """The pool loses the twins of labelled rows, so that no test row is trained on even without its label."""
        pool = None if rows.unlabelled is None else without_twins(rows.unlabelled, *rows.splits.values())
        return cls(name, rows.kind, rows.train, rows.validation, edit, names=rows.names, pool=pool)


class Distinct(NamedTuple):
    """A table in which no two rows are twins with the same label or target."""

    table: pa.Table
    groups: np.ndarray
    """Each row's twin key. Rows share one only where their labels or targets differ."""
    weights: np.ndarray


def distinct(table: pa.Table, weights: Sequence[float] | None = None) -> Distinct:
    """Keeps the first of each set of twins with one truth, so that a repeated row never counts as more evidence.

    A text counts once. Where its twins disagree, each truth gets the share of them that have it.
    """
    given = np.ones(len(table)) if weights is None else _checked(weights, len(table))
    if not given.all():
        table, given = table.filter(pa.array(given > 0)), given[given > 0]
    keys = twin_keys(table)
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    # Each row's weight goes to the first row with its key and its truth.
    owners, firsts = np.arange(len(table)), dict[tuple[int, str], int]()
    repeated = np.flatnonzero(sizes[groups] > 1)
    truths = table[kind_of(table.column_names).truth].take(repeated).to_pylist()
    for row, truth in zip(repeated.tolist(), truths, strict=True):
        owners[row] = firsts.setdefault((groups[row], repr(truth)), row)
    kept, totals = np.unique(owners), np.bincount(owners, given / sizes[groups])
    return Distinct(table if len(kept) == len(table) else table.take(kept), keys[kept], totals[kept])


def _checked(weights: Sequence[float], rows: int) -> np.ndarray:
    """Scaled so that the positive ones have a mean of 1."""
    given = np.asarray(weights, dtype=float)
    if given.shape != (rows,) or not (np.isfinite(given).all() and (given >= 0).all() and given.any()):
        raise InputError(f"Give a weight for each of the {rows} rows: finite, not negative, and not all zero.")
    return given / given[given > 0].mean()
