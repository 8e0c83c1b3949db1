"""Builds answers from probabilities. Nothing here imports torch."""

import math
from collections.abc import Sequence

from qtuning.records import Answer


def label_answer(
    labels: Sequence[str], probabilities: Sequence[float], unsure: bool | None = None, min_confidence: float = 0.0
) -> Answer:
    by_label = dict(zip(labels, probabilities, strict=True))
    best = max(by_label, key=by_label.__getitem__)
    return {"label": best, "probabilities": by_label, "unsure": by_label[best] < min_confidence or unsure}


def labels_answer(
    labels: Sequence[str],
    probabilities: Sequence[float],
    unsure: bool | None,
    threshold: float,
    min_confidence: float = 0.0,
) -> Answer:
    by_label = dict(zip(labels, probabilities, strict=True))
    given = [label for label, share in by_label.items() if share >= threshold]
    answer: Answer = {"labels": given, "probabilities": by_label}
    answer["unsure"] = confidence(answer) < min_confidence or unsure
    return answer


def confidence(answer: Answer) -> float:
    """The probability that the answer is right. With several labels, that every one of its decisions is."""
    shares = answer["probabilities"]
    if "label" in answer:
        return shares[answer["label"]]
    return math.prod(share if label in answer["labels"] else 1 - share for label, share in shares.items())
