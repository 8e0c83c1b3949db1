"""The continual-learning measures. Each takes scores by task, in the order of learning."""

from collections.abc import Iterable, Mapping
from statistics import fmean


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
