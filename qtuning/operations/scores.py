"""Logged scores, and the continual-learning measures, which take scores by task in the order of learning."""

from collections.abc import Iterable, Mapping
from statistics import fmean

from qtuning.results import LoggedScore
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned


def logged_scores(revision: Revision) -> dict[str, LoggedScore]:
    checks = ((task, revision.checks[task.task]) for task in revision.live)
    return {
        task.task: LoggedScore(score=check.score, carried=check.revision != revision.number, estimated=task.estimated)
        for task, check in checks
    }


def baseline_warning(task: Learned) -> str | None:
    """Says so if the task does no better than always naming its commonest label, or than the model with no prompt."""
    baselines = {
        "always naming the commonest label": task.commonest_score,
        "the model with no prompt": task.untuned_score,
    }
    for name, score in baselines.items():
        if score is not None and task.score is not None and task.score <= score and task.score < 1:
            return f"It scores {task.score:.3f}, no better than {name} ({score:.3f}). Add rows, or review the labels."
    return None


def average(scores: Iterable[float | None]) -> float | None:
    """The mean of those that are known."""
    values = [score for score in scores if score is not None]
    return fmean(values) if values else None


def backward_transfer(when_learned: Mapping[str, float], now: Mapping[str, float]) -> float:
    """The mean change since learning, over every task but the last, which nothing came after."""
    earlier = list(now)[:-1] or list(now)
    return average(now[task] - when_learned[task] for task in earlier) or 0.0


def forward_transfer(when_learned: Mapping[str, float], untuned: Mapping[str, float | None]) -> float | None:
    """The mean gain over the same backbone with no prompt at all."""
    return average(when_learned[task] - base for task, base in untuned.items() if base is not None)
