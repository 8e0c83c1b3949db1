"""Chooses the texts that stand for a task in routing."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from qtuning.inference.embedding import joined
from qtuning.inference.responder import Responder
from qtuning.tasks.data import TaskData
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.label_names import label_texts
from qtuning.tasks.labels import label_counts, truths_of
from qtuning.tasks.twins import twin_keys

MOST_OF_A_LABEL, MOST_OF_A_TASK = 32, 1024
"""A task with more labels than the second of these keeps one text of each."""
ENOUGH_OF_A_LABEL = 8
"""A task with fewer labelled rows a label also gets texts of its pool."""


def texts_by_label(rows: TaskData, responder: Callable[[], Responder]) -> list[tuple[str, str]]:
    """Distinct training and validation texts, as evenly over the labels as can be, each with its rarest label.

    A text of the pool has the label that the task answers. A label with no text at all gets its name as one.
    """
    labelled = pa.concat_tables([rows.train, rows.validation])
    kind, counts, truths = KINDS[rows.kind], label_counts(labelled), truths_of(labelled)
    taken, ranked = Counter[str](), list[tuple[int, str, pa.Table, int]]()

    def offer(table: pa.Table, row: int, labels: list[str]) -> None:
        label = min(labels, key=lambda label: counts.get(label, 0), default="")
        if taken[label] < MOST_OF_A_LABEL:
            ranked.append((taken[label], label, table, row))
            taken[label] += 1

    for row in distinct_rows(labelled):
        offer(labelled, row, kind.labels_in(truths[row]))
    if rows.unlabelled is not None and len(labelled) < ENOUGH_OF_A_LABEL * len(rows.labels):
        most = min(MOST_OF_A_TASK, MOST_OF_A_LABEL * len(rows.labels))
        pool = rows.unlabelled.take(distinct_rows(rows.unlabelled)[:most])
        for row, answer in enumerate(responder().answer(*(column.to_pylist() for column in pool.columns))):
            offer(pool, row, kind.labels_in(kind.prediction(answer)))
    chosen = sorted(ranked, key=lambda one: one[:2])[: max(MOST_OF_A_TASK, len(taken))]
    found = [(table.slice(row, 1).to_pylist()[0], label) for _, label, table, row in chosen]
    named = [label for label in rows.labels if not (taken[label] or counts.get(label))]
    texts = [(joined(row["text"], row.get("text_pair")), label) for row, label in found]
    return [*texts, *zip(label_texts(named, rows.names), named, strict=True)]


def distinct_rows(table: pa.Table) -> list[int]:
    """One row of each set of twins, in the order of their hashes, so that the first are a fair sample."""
    return [*np.unique(twin_keys(table), return_index=True)[1].tolist()]
