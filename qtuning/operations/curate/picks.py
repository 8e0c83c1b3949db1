"""Which unlabelled rows to label next: those that stand for the most uncertain rows which nothing labelled is like."""

import heapq
import math
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.inference.answerer import Answerer
from qtuning.metrics.overlap import words_of
from qtuning.results import ReviewRow
from qtuning.tasks.data import TaskData
from qtuning.tasks.inputs import InputBatch
from qtuning.tasks.labels import label_counts
from qtuning.tasks.twins import fingerprints

CANDIDATES = 2048
"""A larger pool is sampled down to this many as it is read, each row with a chance that grows with its doubt."""
WORD_BUCKETS = 4096


class Candidate(NamedTuple):
    draw: float
    key: int
    shares: Tensor
    """The probability of each label."""
    row: dict[str, str]


def pick_next(
    answerer: Answerer,
    task: TaskData,
    batches: Iterable[InputBatch],
    count: int,
    progress: Callable[[int], None] | None,
    warn: Callable[[str], None],
) -> list[ReviewRow]:
    if not answerer.labels:
        warn("Only labels have probabilities, so the rows to label next are picked for their variety alone.")
    candidates = _sample(answerer, task, batches, max(CANDIDATES, count), progress)
    if not candidates:
        warn("The input has no row that the task lacks, so there is none to label next.")
        return []
    pool = pa.Table.from_pylist([candidate.row for candidate in candidates])
    labelled = task.train.select(pool.column_names).take(np.argsort(fingerprints(task.train))[:CANDIDATES])
    both = pa.concat_tables([pool, labelled])
    features = answerer.embed(both)
    features = _words(both) if features is None else features
    shares = torch.stack([candidate.shares for candidate in candidates])
    rows = label_counts(task.train)
    sizes = torch.tensor(answerer.kind.rival_sizes([rows[label] for label in answerer.labels]))
    picked = pool.take(herd(features[: len(pool)], features[len(pool) :], shares, sizes, count))
    answers = zip(picked.to_pylist(), answerer.predicted(picked), strict=True)
    return [ReviewRow(**row, predicted=predicted, why="next", kind=task.kind) for row, predicted in answers]


def doubt(shares: Tensor) -> Tensor:
    """1 less the lead of the most probable label over the second."""
    first, second = shares.topk(2).values.unbind(dim=-1)
    return (1 - first + second).clamp(min=1e-6)


def herd(pool: Tensor, labelled: Tensor, shares: Tensor, sizes: Tensor, count: int) -> list[int]:
    """Greedy. Row j covers the sum over i of doubt(i) * max(0, cos(i, j) - cos(i, the nearest labelled row)).

    That counts for more the more doubtful j is itself, and the fewer rows (`sizes`) its likely labels have so far.
    """
    mean, doubts = pool.mean(dim=0), doubt(shares)
    pool, labelled = normalize(pool - mean, dim=1), normalize(labelled - mean, dim=1)
    alike, covered = pool @ pool.T, (pool @ labelled.T).amax(dim=1).clamp(min=0)
    picked: list[int] = []
    while len(picked) < min(count, len(pool)):
        gains = (alike - covered).clamp_(min=0) @ doubts * doubts * (shares @ (sizes.mean() / sizes).square())
        gains[picked] = -1
        picked.append(best := int(gains.argmax()))
        covered, sizes = torch.maximum(covered, alike[best]), sizes + shares[best]
    return picked


def _sample(
    answerer: Answerer, task: TaskData, batches: Iterable[InputBatch], size: int, progress: Callable[[int], None] | None
) -> list[Candidate]:
    """A row's own hash draws its lot, so the sample does not depend on the order, and twins draw alike."""
    known = set(np.concatenate([fingerprints(table) for table in task.splits.values()]).tolist())
    kept: dict[int, Candidate] = {}
    read = 0
    for batch in batches:
        table = pa.table({"text": batch.texts, **({} if batch.pairs is None else {"text_pair": batch.pairs})})
        answerer.check_pairing(batch.pairs is not None)
        rows = zip(fingerprints(table).tolist(), table.to_pylist(), strict=True)
        new = {key: row for key, row in rows if row["text"].strip() and key not in known and key not in kept}
        for (key, row), shares in zip(new.items(), _shares(answerer, list(new.values())), strict=True):
            kept[key] = Candidate(math.log((key + 1) / 2**64) / float(doubt(shares)), key, shares, row)
        if len(kept) > 2 * size:
            kept = {candidate.key: candidate for candidate in heapq.nlargest(size, kept.values())}
        read += len(table)
        if progress:
            progress(read)
    return heapq.nlargest(size, kept.values())


def _shares(answerer: Answerer, rows: list[dict[str, str]]) -> list[Tensor]:
    """With no labels, every row is as doubtful as a toss of a coin. With several, as its most doubtful label."""
    if not (answerer.labels and rows):
        return [torch.tensor([0.5, 0.5])] * len(rows)
    answers = answerer.answer_table(pa.Table.from_pylist(rows))
    return [torch.tensor(answerer.kind.rivals(answer)) for answer in answers]


def _words(table: pa.Table) -> Tensor:
    """Where no head has features: which words each row has, the rarer the heavier."""
    found = torch.zeros(len(table), WORD_BUCKETS)
    for place, row in enumerate(table.to_pylist()):
        found[place, [zlib.crc32(word.encode()) % WORD_BUCKETS for word in words_of(" ".join(row.values()))]] = 1
    return normalize(found * (len(table) / found.sum(dim=0).clamp(min=1)).log(), dim=1)
