"""Which training rows each update sees. Only a bounded pool of them is held as tokens."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import torch

from qtuning.learning.protocols import Example


class Sampler:
    def __init__(self, table: pa.Table, encode: Callable[[pa.Table], list[Example]], pool_rows: int) -> None:
        self.table = table
        self.encode = encode
        self.pool = encode(table.take(_pool_rows(table, pool_rows)))
        """A random sample that begins with one row of each label: all rows, unless the task is large."""

    def batches(self, size: int) -> Iterator[list[Example]]:
        """Without end. Each pass over the rows has a new order."""
        pooled = len(self.pool) == len(self.table)
        for rows in shuffled_rows(len(self.table), size):
            yield [self.pool[row] for row in rows] if pooled else self.encode(self.table.take(rows))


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
    if "label" in table.column_names:
        shuffled = pa.table({"label": table["label"].take(order), "row": order})
        leaders = shuffled.group_by("label", use_threads=False).aggregate([("row", "first")])["row_first"].to_pylist()
    return list(dict.fromkeys([*sorted(leaders), *order[:most].tolist()]))[: max(most, len(leaders))]
