"""What a task's scores say of each label."""

from collections import Counter
from collections.abc import Sequence
from heapq import nsmallest
from typing import TypeVar

from qtuning.records import Scores
from qtuning.results import Breakdown, Confusion, LabelScore

UNEVEN = 2
"""If one label has this many times the test rows of another, accuracy can hide the rare one."""

AnyScores = TypeVar("AnyScores", bound=Scores)


def breakdown(scores: Scores, most_confusions: int = 15) -> Breakdown:
    names = scores.labels
    wrong = ((-count, names[true], names[answer]) for true, answer, count in _cells(scores) if true != answer)
    commonest = [Confusion(label=a, predicted=b, rows=-count) for count, a, b in nsmallest(most_confusions, wrong)]
    return Breakdown(by_label=by_label(scores), confusions=commonest)


def by_label(scores: Scores) -> dict[str, LabelScore]:
    right, given, rows = Counter[int](), Counter[int](), Counter[int]()
    for true, answer, count in _cells(scores):
        right[true] += count * (true == answer)
        given[answer] += count
        rows[true] += count
    for place, counts in enumerate(scores.label_counts):
        right[place], given[place], rows[place] = counts
    return {
        label: LabelScore(precision=_share(right[n], given[n]), recall=_share(right[n], rows[n]), rows=rows[n])
        for n, label in enumerate(scores.labels)
    }


def with_matrix(scores: AnyScores) -> AnyScores:
    """The scores with the dense `confusion` matrix, which grows with the square of the labels."""
    if not scores.confusion_cells:
        return scores.model_copy(update={"confusion_cells": tuple(_cells(scores))})
    matrix = [[0] * len(scores.labels) for _ in scores.labels]
    for true, answer, count in scores.confusion_cells:
        matrix[true][answer] = count
    return scores.model_copy(update={"confusion": tuple(map(tuple, matrix))})


def macro_f1_if_uneven(scores: Scores) -> float | None:
    sizes = [label.rows for label in by_label(scores).values() if label.rows]
    return scores.metrics["macro_f1"] if sizes and max(sizes) >= UNEVEN * min(sizes) else None


def commonest_score(scores: Scores) -> float | None:
    """With one label a row, the accuracy of always naming the one that most of these rows have."""
    sizes = [label.rows for label in by_label(scores).values() if label.rows]
    return max(sizes) / sum(sizes) if scores.metric == "accuracy" and len(sizes) > 1 else None


def unpredicted_warning(scores: Scores) -> str | None:
    """Names the labels that no test row was given. It quotes labels, so it does not belong in the log."""
    lost = {name: label.rows for name, label in by_label(scores).items() if label.rows and label.precision is None}
    if not lost:
        return None
    named = [f"{name!r} ({rows:,} row{'s' * (rows > 1)})" for name, rows in Counter(lost).most_common(5)]
    more = f", and {len(lost) - 5:,} more" * (len(lost) > 5)
    return f"Never predicted on the test rows: {', '.join(named)}{more}. Append rows with that label, or merge it."


def _cells(scores: Scores) -> Sequence[tuple[int, int, int]]:
    rows = enumerate(scores.confusion)
    return scores.confusion_cells or [(true, n, count) for true, row in rows for n, count in enumerate(row) if count]


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
