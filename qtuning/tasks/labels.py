"""The labels in a table of rows, for any kind of task."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtuning.tasks.kinds import kind_of


def schema_of(columns: Iterable[str]) -> pa.Schema:
    kind = kind_of(names := list(columns))
    return pa.schema((name, kind.arrow_type() if name == kind.truth else pa.string()) for name in names)


def mentions(table: pa.Table) -> pa.ChunkedArray:
    """Every label of every row. A kind of task without labels has none."""
    return kind_of(table.column_names).mentions(table)[0]


def mentioning_rows(table: pa.Table) -> np.ndarray:
    """The number of the row that each of the `mentions` belongs to."""
    return kind_of(table.column_names).mentions(table)[1]


def labels_of(table: pa.Table) -> list[str]:
    return sorted(mentions(table).unique().to_pylist())


def label_counts(table: pa.Table) -> dict[str, int]:
    return dict(sorted((item["values"], item["counts"]) for item in pc.value_counts(mentions(table)).to_pylist()))


def label_numbers(table: pa.Table) -> np.ndarray:
    """A number for each row, which is equal for rows with the same labels."""
    return kind_of(table.column_names).classes(table)


def only_among(table: pa.Table, labels: Iterable[str]) -> np.ndarray:
    """For each row, whether it has no label but these."""
    others = ~np.asarray(pc.is_in(mentions(table), pa.array(labels, pa.string())), dtype=bool)
    return ~np.isin(np.arange(len(table)), mentioning_rows(table)[others])


def truths_of(table: pa.Table) -> list[Any]:
    """Each row's label, labels or target. In plain text that is the text itself."""
    return list(table[kind_of(table.column_names).truth].to_pylist())


def with_truths(table: pa.Table, truths: list[Any]) -> pa.Table:
    """The table with these truths, and without the rows whose truth is None."""
    name = kind_of(table.column_names).truth
    column = pa.array(truths, table[name].type)
    return table.set_column(table.column_names.index(name), name, column).filter(column.is_valid())


def with_labels_renamed(table: pa.Table, names: Mapping[str, str | None]) -> pa.Table:
    """The table with its labels under other names. A name of None drops the label."""
    kind = kind_of(table.column_names)
    return with_truths(table, [kind.renamed(truth, names) for truth in truths_of(table)]) if names else table
