"""Scores predictions against the truth."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from qtuning.metrics.coverage import coverage
from qtuning.metrics.overlap import overlap
from qtuning.records import Scores, Truth

CALIBRATION_BINS = 10


class Verdict(NamedTuple):
    """A predicted label with its probability and `unsure` flag, where those are known."""

    label: str
    probability: float | None = None
    unsure: bool | None = None


def row_score(truth: Truth, answer: Truth, metric: str) -> float:
    """The score of a single prediction, from 0 to 1."""
    if isinstance(truth, list) or isinstance(answer, list):
        return micro_f1([truth], [answer])
    return float(truth == answer) if metric == "accuracy" else overlap(truth, answer)[metric]


def mean_score(truths: Sequence[Truth], answers: Sequence[Truth], metric: str) -> float:
    if metric == "micro_f1":
        return micro_f1(truths, answers)
    return fmean(row_score(truth, answer, metric) for truth, answer in zip(truths, answers, strict=True))


def micro_f1(truths: Sequence[Sequence[Any]], answers: Sequence[Sequence[Any]]) -> float:
    """Micro-averaged F1 over lists of labels or of entities. It is 1 if nothing is either true or predicted."""
    mentions = sum(map(len, (*truths, *answers)))
    right = sum(item in truth for truth, answer in zip(truths, answers, strict=True) for item in answer)
    return 2 * right / mentions if mentions else 1.0


def score_label_lists(
    truths: Sequence[list[Any]],
    answers: Sequence[list[Any]],
    flags: Sequence[bool | None],
    known: Sequence[str],
    label_of: Callable[[Any], str] = str,
    confidences: Sequence[float] = (),
) -> Scores:
    """Scores lists of labelled items. Macro-F1 averages over the labels that are true or predicted for some row."""
    pairs = list(zip(truths, answers, strict=True))
    had, given = (Counter(label_of(item) for items in side for item in items) for side in (truths, answers))
    right = Counter(label_of(item) for truth, answer in pairs for item in answer if item in truth)
    labels, score = sorted({*known, *had}), micro_f1(truths, answers)
    macro_f1 = fmean([2 * right[label] / count for label, count in (had + given).items()] or [1.0])
    sure = [pair for pair, unsure in zip(pairs, flags, strict=True) if not unsure]
    return Scores(
        score=score,
        metric="micro_f1",
        rows=len(pairs),
        metrics={"micro_f1": score, "macro_f1": macro_f1, "exact_match": fmean(a == b for a, b in pairs)},
        labels=tuple(labels),
        label_counts=tuple((right[label], given[label], had[label]) for label in labels),
        unsure_share=None if None in flags else 1 - len(sure) / len(pairs),
        sure_score=micro_f1(*zip(*sure, strict=True)) if sure and None not in flags else None,
        coverage=coverage(confidences, [a == b for a, b in pairs]) if confidences else (),
    )


def score_labels(truth: Sequence[str], verdicts: Iterable[Verdict], known: Sequence[str]) -> Scores:
    """Scores one label a row. A true label that the task does not know counts as a wrong answer."""
    labels = sorted({*known, *truth})
    place = {label: index for index, label in enumerate(labels)}
    answered, probabilities, flags = zip(*verdicts, strict=True)
    true, given = (np.array([place[label] for label in side]) for side in (truth, answered))
    right, mentions = true == given, np.bincount(np.r_[true, given], minlength=len(labels))
    hits = np.bincount(true[right], minlength=len(labels))
    accuracy, macro_f1 = float(right.mean()), float((2 * hits[mentions > 0] / mentions[mentions > 0]).mean())
    sure = None if None in flags else ~np.array(flags)
    return Scores(
        score=accuracy,
        metric="accuracy",
        rows=len(truth),
        metrics={"accuracy": accuracy, "macro_f1": macro_f1},
        labels=tuple(labels),
        confusion_cells=tuple(
            sorted((*cell, n) for cell, n in Counter(zip(true.tolist(), given.tolist(), strict=True)).items())
        ),
        unsure_share=None if sure is None else float((~sure).mean()),
        sure_score=float(right[sure].mean()) if sure is not None and sure.any() else None,
        calibration_error=None if None in probabilities else calibration_error(np.array(probabilities), right),
        coverage=() if None in probabilities else coverage(probabilities, right.tolist()),
    )


def calibration_error(probabilities: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error of the top label's probability, over bins of equal width."""
    bins = np.digitize(probabilities, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1])
    return float(np.abs(np.bincount(bins, probabilities - right)).sum() / len(right))
