"""Fits what turns a head's scores on held-out examples into calibrated probabilities and decisions."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

DEFAULT_SCALE = 3.5


def default_logit_scale(labels: int) -> float:
    """The inverse temperature that about calibrates a discriminant, for use where none has been fitted."""
    return 1 + DEFAULT_SCALE * math.log(labels)


def fit_logit_scale(scores: Tensor, targets: Tensor) -> float:
    """Temperature scaling: the factor on `scores` [examples, labels] with the lowest cross-entropy.

    The scores assume equal priors, so these examples' own label frequencies are added to the logits. The targets are
    smoothed as in Platt scaling, so that a few right answers do not make the head certain.
    """
    labels = scores.shape[1]
    counts = targets.bincount(minlength=labels)
    wrong = 1 / (labels * counts[targets, None] + 2)
    smoothed = torch.where(one_hot(targets, labels).bool(), 1 - wrong, wrong / max(labels - 1, 1))
    below, log_prior = scores - scores.amax(dim=1, keepdim=True), counts.clamp(min=0.5).log()
    factors = torch.logspace(-1, 2, 61) / below.mean().abs().clamp(min=1e-3)
    losses = torch.stack([cross_entropy(factor * below + log_prior, smoothed) for factor in factors])
    return float(factors[losses.nan_to_num(torch.inf).argmin()])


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
