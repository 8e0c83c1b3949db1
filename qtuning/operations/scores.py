"""Logged scores, and the continual-learning measures, which take scores by task in the order of learning."""

from collections.abc import Iterable, Mapping
from statistics import fmean

from qtuning.results import LoggedScore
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
