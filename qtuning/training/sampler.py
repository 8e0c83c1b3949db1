"""Which training examples each update sees. Only a bounded sample of them is held as tokens."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from statistics import harmonic_mean

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from qtuning.readouts.protocols import Example, Sample, is_uneven
from qtuning.records import Truth
from qtuning.tasks.kinds import kind_of
from qtuning.tasks.labels import labels_of, mentioning_rows, mentions
from qtuning.training.task import Distinct

SAMPLE_SIZE, SAMPLE_PER_LABEL = 4096, 16
"""Heads are fitted to a sample of this many examples, or of this many for each label if that is more."""


class Sampler:
    def __init__(self, rows: Distinct, encode: Callable[[pa.Table], list[Example]]) -> None:
        self.rows, self.encode = rows, encode
        self.by_label = _imbalanced_labels(rows.table)
        size = max(SAMPLE_SIZE, SAMPLE_PER_LABEL * len(labels_of(rows.table)))
        self._drawn = _round_robin(self.by_label, size) if self.by_label else _draw(rows.table, size)
        self.sample = self._encoded(self._drawn)
        """Random examples that begin with one of each label. Unless the task is large, they are all of them."""

    @property
    def epoch_size(self) -> int:
        """With imbalanced labels, each counts the harmonic mean of their sizes. More would overfit the rare ones."""
        if not self.by_label:
            return len(self.rows.table)
        return round(len(self.by_label) * harmonic_mean(map(len, self.by_label)))

    def truths(self, count: int) -> list[Truth]:
        """The labels or targets of the sample's first examples."""
        table = self.rows.table
        return table[kind_of(table.column_names).truth].take(self._drawn[:count]).to_pylist()

    def batches(self, size: int) -> Iterator[Sample]:
        """An endless stream, shuffled anew for each epoch. An example is drawn in proportion to its weight."""
        count = len(self.rows.table)
        if self.by_label:
            balanced = self._balanced()
            while True:
                yield self._encoded(list(islice(balanced, min(size, count))))
        if len(self.sample) == count:
            yield from map(self.sample.take, shuffled_batches(count, size, np.array(self.sample.weights)))
        yield from map(self._encoded, shuffled_batches(count, size, self.rows.weights))

    def _encoded(self, indices: Sequence[int]) -> Sample:
        table, groups, weights = (column.take(indices) for column in self.rows)
        return Sample(self.encode(table), groups.tolist(), weights.tolist())

    def _balanced(self) -> Iterator[int]:
        turns = [shuffled_batches(len(rows), 1, self.rows.weights[rows]) for rows in self.by_label]
        for (label,) in shuffled_batches(len(turns), 1):
            yield int(self.by_label[label][next(turns[label])[0]])


def shuffled_batches(count: int, size: int, weights: np.ndarray | None = None) -> Iterator[list[int]]:
    """An endless stream of full batches of indices. A batch may span two epochs, so that no index is left out."""
    size = min(size, count)
    order = torch.empty(0, dtype=torch.long)
    while True:
        while len(order) < size:
            epoch = torch.arange(count)
            if weights is not None and np.ptp(weights):  # Each index is repeated by its weight, rounded at random.
                epoch = epoch.repeat_interleave((torch.from_numpy(weights / weights.mean()) + torch.rand(count)).long())
            order = torch.cat([order, epoch[torch.randperm(len(epoch))]])
        yield order[:size].tolist()
        order = order[size:]


def _draw(table: pa.Table, size: int) -> list[int]:
    """Random rows, led by the first one that the shuffle gives each label."""
    order = torch.randperm(len(table)).numpy()
    ranks = pa.table({"label": mentions(table), "rank": order.argsort()[mentioning_rows(table)]})
    leaders = order[np.asarray(ranks.group_by("label").aggregate([("rank", "min")])["rank_min"])].tolist()
    return list(dict.fromkeys([*sorted(leaders), *order[:size].tolist()]))[:size]


def _imbalanced_labels(table: pa.Table) -> list[np.ndarray]:
    """The rows of each label, or nothing if the labels are balanced enough or a row has no single label."""
    if "label" not in table.column_names:
        return []
    labels = np.asarray(pc.index_in(table["label"], pc.unique(table["label"])))
    sizes = np.bincount(labels)
    return np.split(labels.argsort(kind="stable"), sizes.cumsum()[:-1]) if is_uneven(sizes) else []


def _round_robin(by_label: list[np.ndarray], size: int) -> list[int]:
    """A random row of each label, then another of each that has one, and so on."""
    rounds = np.concatenate([torch.randperm(len(rows)).numpy() for rows in by_label])
    return np.concatenate(by_label)[rounds.argsort(kind="stable")[:size]].tolist()
