"""Picks the unlabelled rows to label next, by margin sampling: those whose two likeliest answers are closest."""

import heapq
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from qtuning.inference.answerer import Answerer
from qtuning.records import Answer
from qtuning.results import ReviewRow
from qtuning.tasks.data import TaskData
from qtuning.tasks.inputs import InputBatch
from qtuning.tasks.kinds import kind_of_answer, prediction
from qtuning.tasks.twins import twin_keys


def pick_next(
    answerer: Answerer,
    task: TaskData,
    batches: Iterable[InputBatch],
    count: int,
    progress: Callable[[int], None] | None,
    warn: Callable[[str], None],
) -> list[ReviewRow]:
    """Twins are listed once, and not at all if the task has one. Their key breaks ties, so the order does not count."""
    if not answerer.labels:
        warn("Only labels have probabilities, so the rows to label next are picked at random.")
    known = set(np.concatenate([twin_keys(table) for table in task.splits.values()]).tolist())
    kept: list[tuple[float, int, dict[str, str]]] = []
    read = 0
    for batch in batches:
        table = pa.table({"text": batch.texts, **({} if batch.pairs is None else {"text_pair": batch.pairs})})
        answerer.check_pairing(batch.pairs is not None)
        listed, rows = {key for _, key, _ in kept}, zip(twin_keys(table).tolist(), table.to_pylist(), strict=True)
        new = {key: row for key, row in rows if row["text"].strip() and key not in known and key not in listed}
        answers = answerer.answer_table(pa.Table.from_pylist([*new.values()])) if new and answerer.labels else None
        margins = map(margin, answers) if answers else [0.0] * len(new)
        kept = heapq.nsmallest(count, [*kept, *zip(margins, new, new.values(), strict=True)])
        read += len(table)
        if progress:
            progress(read)
    if not kept:
        warn("The input has no row that the task lacks, so there is none to label next.")
        return []
    picked = [row for _, _, row in kept]
    predictions = map(prediction, answerer.answer_table(pa.Table.from_pylist(picked)))
    pairs = zip(picked, predictions, strict=True)
    return [ReviewRow(**row, predicted=predicted, why="next", kind=task.kind) for row, predicted in pairs]


def margin(answer: Answer) -> float:
    """The lead of the likeliest answer over the second."""
    first, second = heapq.nlargest(2, kind_of_answer(answer).rivals(answer))
    return first - second
