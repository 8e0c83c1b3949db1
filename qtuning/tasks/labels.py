"""A table's labels, whether a row has one or a list of them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtuning.tasks.kinds import kind_of


def schema_of(columns: Iterable[str]) -> pa.Schema:
    return pa.schema((name, pa.list_(pa.string()) if name == "labels" else pa.string()) for name in columns)


def mentions(table: pa.Table) -> pa.ChunkedArray:
    """Each label of each row. There are none in a kind of task without labels."""
    if not (kind := kind_of(table.column_names)).has_labels:
        return pa.chunked_array([], pa.string())
    return pc.list_flatten(table[kind.truth]) if kind.several else table[kind.truth]


def mentioning_rows(table: pa.Table) -> np.ndarray:
    """The row of each of the `mentions`."""
    kind = kind_of(table.column_names)
    return np.asarray(pc.list_parent_indices(table[kind.truth])) if kind.several else np.arange(len(mentions(table)))


def labels_of(table: pa.Table) -> list[str]:
    return sorted(mentions(table).unique().to_pylist())


def label_counts(table: pa.Table) -> dict[str, int]:
    return dict(sorted((item["values"], item["counts"]) for item in pc.value_counts(mentions(table)).to_pylist()))


def label_numbers(table: pa.Table) -> np.ndarray:
    """Equal for rows with the same label, or the same labels."""
    if not (kind := kind_of(table.column_names)).has_labels:
        return np.zeros(len(table), dtype=np.int32)
    column = pc.binary_join(table[kind.truth], "\0") if kind.several else table[kind.truth]
    return np.asarray(pc.index_in(column, pc.unique(column)))


def only_among(table: pa.Table, labels: Iterable[str]) -> np.ndarray:
    """For each row, whether it has no label but these."""
    others = ~np.asarray(pc.is_in(mentions(table), pa.array(labels, pa.string())), dtype=bool)
    return ~np.isin(np.arange(len(table)), mentioning_rows(table)[others])


def renamed(truth: Any, names: Mapping[str, str | None]) -> Any:
    """A label, or a list of them, under other `names`. None takes a label out of a list."""
    if isinstance(truth, str):
        return names.get(truth, truth)
    return sorted({new for label in truth if (new := names.get(label, label)) is not None})
