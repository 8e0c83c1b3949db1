"""Logged scores, and the continual-learning measures, which take scores by task in the order of learning."""

from collections.abc import Iterable, Mapping
from heapq import nsmallest
from statistics import fmean

from qtuning.records import Scores
from qtuning.results import Breakdown, Confusion, LabelScore, LoggedScore
from qtuning.store.revision import Revision


def logged_scores(revision: Revision) -> dict[str, LoggedScore]:
    checks = ((task.task, revision.checks[task.task]) for task in revision.live)
    return {name: LoggedScore(score=check.score, carried=check.revision != revision.number) for name, check in checks}


def average(scores: Iterable[float]) -> float | None:
    values = list(scores)
    return fmean(values) if values else None


def backward_transfer(when_learned: Mapping[str, float], now: Mapping[str, float]) -> float:
    """The mean change since learning, over every task but the last, which nothing came after."""
    earlier = list(now)[:-1] or list(now)
    return average(now[task] - when_learned[task] for task in earlier) or 0.0


def forward_transfer(when_learned: Mapping[str, float], untuned: Mapping[str, float | None]) -> float | None:
    """The mean gain over the same backbone with no prompt at all."""
    return average(when_learned[task] - base for task, base in untuned.items() if base is not None)


def breakdown(scores: Scores, most_confusions: int = 15) -> Breakdown:
    given = [sum(column) for column in zip(*scores.confusion, strict=True)]
    by_label, confusions = {}, []
    for place, (label, row) in enumerate(zip(scores.labels, scores.confusion, strict=True)):
        right, rows = row[place], sum(row)
        precision, recall = (right / count if count else None for count in (given[place], rows))
        by_label[label] = LabelScore(precision=precision, recall=recall, rows=rows)
        confusions += [
            (-count, label, scores.labels[other]) for other, count in enumerate(row) if count and other != place
        ]
    commonest = [Confusion(label=a, predicted=b, rows=-count) for count, a, b in nsmallest(most_confusions, confusions)]
    return Breakdown(by_label=by_label, confusions=commonest)
