"""Turns probabilities into answers, and answers into scores."""

from collections.abc import Iterable, Sequence

import numpy as np

from qtuning.learning.overlap import overlap
from qtuning.records import Answer, Scores


def label_answer(labels: Sequence[str], probabilities: Sequence[float]) -> Answer:
    by_label = dict(zip(labels, probabilities, strict=True))
    return {"label": max(by_label, key=by_label.__getitem__), "probabilities": by_label}


def row_score(truth: str, answer: str, metric: str) -> float:
    """One row's part in a measure that is a mean over rows."""
    return float(truth == answer) if metric == "accuracy" else overlap(truth, answer)[metric]


def score_labels(truth: Sequence[str], answers: Iterable[str], known: Sequence[str]) -> Scores:
    """Accuracy, macro-F1 and the confusion matrix. A true label that is not `known` can only be answered wrongly."""
    labels = sorted({*known, *truth})
    place = {label: index for index, label in enumerate(labels)}
    confusion = np.zeros((len(labels), len(labels)), dtype=int)
    for true, answer in zip(truth, answers, strict=True):
        confusion[place[true], place[answer]] += 1
    right, mentions = confusion.diagonal(), confusion.sum(axis=0) + confusion.sum(axis=1)
    accuracy = float(right.sum() / len(truth))
    macro_f1 = float((2 * right[mentions > 0] / mentions[mentions > 0]).mean())
    return Scores(
        score=accuracy,
        metric="accuracy",
        rows=len(truth),
        metrics={"accuracy": accuracy, "macro_f1": macro_f1},
        labels=tuple(labels),
        confusion=confusion.tolist(),
    )
