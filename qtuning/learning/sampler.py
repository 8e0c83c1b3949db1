"""Which training rows each update sees. Only a bounded pool of them is held as tokens."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from statistics import harmonic_mean

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from qtuning.learning.protocols import Example


class Sampler:
    """Where one label has over `uneven` times the rows of another, all labels are drawn equally often."""

    def __init__(
        self, table: pa.Table, encode: Callable[[pa.Table], list[Example]], pool_rows: int, uneven: float = math.inf
    ) -> None:
        self.table = table
        self.encode = encode
        self.by_label = _uneven_labels(table, uneven)
        pooled = _in_rounds(self.by_label, pool_rows) if self.by_label else _pool_rows(table, pool_rows)
        self.pool = encode(table.take(pooled))
        """A random sample that begins with one row of each label: all rows, unless the task is large."""

    @property
    def rows_in_a_pass(self) -> int:
        """With uneven labels, as if each had the harmonic mean of their sizes. More would wear out the rare rows."""
        if not self.by_label:
            return len(self.table)
        return round(len(self.by_label) * harmonic_mean(map(len, self.by_label)))

    def batches(self, size: int) -> Iterator[list[Example]]:
        """Without end. Each pass over the rows has a new order."""
        if self.by_label:
            rows = self._evenly()
            while True:
                yield self.encode(self.table.take(list(islice(rows, min(size, len(self.table))))))
        pooled = len(self.pool) == len(self.table)
        for batch in shuffled_rows(len(self.table), size):
            yield [self.pool[row] for row in batch] if pooled else self.encode(self.table.take(batch))

    def _evenly(self) -> Iterator[int]:
        turns = [shuffled_rows(len(rows), 1) for rows in self.by_label]
        for (label,) in shuffled_rows(len(turns), 1):
            yield int(self.by_label[label][next(turns[label])[0]])


def shuffled_rows(count: int, size: int) -> Iterator[list[int]]:
    """Full batches of row numbers, without end. A batch may span two passes, so that no row is left out."""
    size = min(size, count)
    order = torch.empty(0, dtype=torch.long)
    while True:
        if len(order) < size:
            order = torch.cat([order, torch.randperm(count)])
        yield order[:size].tolist()
        order = order[size:]


def _pool_rows(table: pa.Table, most: int) -> list[int]:
    order = torch.randperm(len(table)).numpy()
    leaders = []
    for name in {"label", "labels"} & set(table.column_names):
        labels, rows = table[name].take(order), order
        if name == "labels":
            labels, rows = pc.list_flatten(labels), order[np.asarray(pc.list_parent_indices(labels))]
        firsts = (
            pa.table({"label": labels, "row": rows}).group_by("label", use_threads=False).aggregate([("row", "first")])
        )
        leaders = firsts["row_first"].to_pylist()
    return list(dict.fromkeys([*sorted(leaders), *order[:most].tolist()]))[: max(most, len(leaders))]


def _uneven_labels(table: pa.Table, uneven: float) -> list[np.ndarray]:
    """Each label's rows, or nothing if they are even enough."""
    if "label" not in table.column_names:
        return []
    numbers = np.asarray(pc.index_in(table["label"], pc.unique(table["label"])))
    sizes = np.bincount(numbers)
    return np.split(numbers.argsort(kind="stable"), sizes.cumsum()[:-1]) if sizes.max() > uneven * sizes.min() else []


def _in_rounds(by_label: list[np.ndarray], most: int) -> list[int]:
    """A random row of each label, then another of each that has one, and so on."""
    rounds = np.concatenate([torch.randperm(len(rows)).numpy() for rows in by_label])
    return np.concatenate(by_label)[rounds.argsort(kind="stable")[: max(most, len(by_label))]].tolist()
