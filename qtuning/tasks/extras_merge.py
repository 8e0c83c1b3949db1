"""What a new version of a task makes of its labels' names and of its pool."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from qtuning.errors import DataError
from qtuning.records import RowChanges
from qtuning.tasks.data import TaskData
from qtuning.tasks.label_names import descriptions_in, names_table
from qtuning.tasks.twins import fingerprints


def with_extras_added(rows: TaskData, more: TaskData) -> TaskData:
    """A text that the pool already has is not added again. A name without a description leaves the known one."""
    known = descriptions_in(rows.names)
    names = known | {label: text or known.get(label, "") for label, text in descriptions_in(more.names).items()}
    return replace(
        rows, names=names_table(names) if names else None, unlabelled=_joined(rows.unlabelled, more.unlabelled)
    )


def with_extras_kept(
    file: TaskData, live: TaskData, names_before: pa.Table | None, pool_before: pa.Table | None
) -> TaskData:
    """The file's own names and pool take the place of those that were given whole before. What was appended stays.

    Where the file gives none, the live version's stay.
    """
    names, pool = descriptions_in(live.names), live.unlabelled
    if file.names is not None:
        before = descriptions_in(names_before)
        given = descriptions_in(file.names)
        unchanged = {label for label, text in given.items() if before.get(label) == text}
        names = {label: text for label, text in names.items() if label in unchanged or label not in before}
        names |= {label: text for label, text in given.items() if label not in unchanged}
    if file.unlabelled is not None:
        pool = _joined(file.unlabelled, _without(pool, pool_before))
    return replace(file, names=names_table(names) if names else None, unlabelled=pool)


def with_extras_counted(changes: RowChanges, old: TaskData | None, new: TaskData) -> RowChanges:
    pools, names = (
        (old and old.unlabelled, new.unlabelled),
        (descriptions_in(old and old.names), descriptions_in(new.names)),
    )
    keys = [np.empty(0, np.uint64) if pool is None else fingerprints(pool) for pool in pools]
    described = sum(names[0].get(label) != names[1].get(label) for label in {*names[0], *names[1]})
    return changes.model_copy(update={"unlabelled": len(np.setxor1d(keys[0], keys[1])), "names": described})


def _joined(pool: pa.Table | None, more: pa.Table | None) -> pa.Table | None:
    if pool is None or more is None:
        return more if pool is None else pool
    if pool.column_names != more.column_names:
        raise DataError("Some of the unlabelled texts are pairs, and some are not. Choose columns with --text-pair.")
    return pa.concat_tables([pool, _without(more, pool)])


def _without(pool: pa.Table | None, others: pa.Table | None) -> pa.Table | None:
    if pool is None or others is None:
        return pool
    return pool.filter(pa.array(~np.isin(fingerprints(pool), fingerprints(others))))
