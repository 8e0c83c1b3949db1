"""Fits what turns a head's scores on held-out examples into calibrated probabilities and decisions."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

DEFAULT_SCALE = 3.5


def default_logit_scale(labels: int) -> float:
    """The inverse temperature that about calibrates a discriminant, for use where none has been fitted."""
    return 1 + DEFAULT_SCALE * math.log(labels)


def fit_logit_scale(scores: Tensor, targets: Tensor) -> float:
    """Temperature scaling: the factor on `scores` [examples, labels] that calibrates the top label's probability.

    The targets are smoothed as in Platt scaling, so that a few right answers do not make the head certain.
    """
    count, best = len(targets), scores.argmax(dim=1, keepdim=True)
    right = torch.where(best[:, 0] == targets, (count + 1) / (count + 2), 1 / (count + 2))
    below = scores - scores.amax(dim=1, keepdim=True)
    factors = torch.logspace(-1, 2, 61) / below.mean().abs().clamp(min=1e-3)
    others = below.scatter(1, best, -torch.inf)
    losses = [binary_cross_entropy_with_logits(-(factor * others).logsumexp(dim=1), right) for factor in factors]
    return float(factors[torch.stack(losses).nan_to_num(torch.inf).argmin()])


@torch.enable_grad()
def fit_platt(scores: Tensor, targets: Tensor) -> tuple[float, float]:
    """Platt scaling: one slope and one shift for all labels. The slope is over 1, so the scores keep their order."""
    scores, targets = scores.detach().flatten(), targets.flatten()
    positive, negative = targets.sum(), (1 - targets).sum()
    smoothed = torch.where(targets > 0, (positive + 1) / (positive + 2), 1 / (negative + 2))
    found = torch.tensor([1.5, -2.0], requires_grad=True)
    optimiser = torch.optim.LBFGS([found], max_iter=40, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        loss = binary_cross_entropy_with_logits((1 + found[0].exp()) * scores + found[1], smoothed)
        loss.backward()
        return loss

    if scores.isfinite().all():
        optimiser.step(objective)
    return 1 + float(found.detach()[0].exp()), float(found.detach()[1])


def best_threshold(probabilities: Tensor, targets: Tensor) -> float:
    """The decision threshold with the best micro-F1, or the middle one of several that tie."""
    thresholds = torch.linspace(0.1, 0.7, 31)
    decisions = (probabilities >= threshold for threshold in thresholds.tolist())
    f1 = torch.stack([2 * targets[given].sum() / (given.sum() + targets.sum()).clamp(min=1) for given in decisions])
    return float(thresholds[f1 == f1.max()].median())
