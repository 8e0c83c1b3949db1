"""Fits what turns a head's scores on held-out examples into calibrated probabilities and decisions."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

DEFAULT_SCALE = 3.5
PRIOR_WEIGHTS = tuple(tenths / 10 for tenths in range(11))
LIKELIHOOD_INTERVAL = 1.92
"""The values whose log-likelihood is within this of the highest make up a parameter's 95% confidence interval."""


class Calibration(NamedTuple):
    """Logits are `scale` times a discriminant's scores, plus `prior_weight` times the log of each label's share."""

    scale: float
    prior_weight: float = 1.0


def default_logit_scale(labels: int) -> float:
    """The inverse temperature that about calibrates a discriminant, for use where none has been fitted."""
    return 1 + DEFAULT_SCALE * math.log(labels)


def fit_logit_scale(scores: Tensor, targets: Tensor) -> float:
    """Temperature scaling: the factor on `scores` [examples, labels] with the lowest cross-entropy.

    The scores assume equal priors, so these examples' own label frequencies are added to the logits.
    """
    log_prior = targets.bincount(minlength=scores.shape[1]).clamp(min=0.5).log()
    return _best_scale(scores, targets, log_prior, torch.ones(len(targets)))[0]


def fit_tempered_prior(scores: Tensor, targets: Tensor, label_rows: Tensor) -> Calibration:
    """For uneven labels: the lowest weight on the log prior that fits these examples about as well as any other.

    Bayes' rule gives it a weight of 1. But the discriminant knows a rare label from few rows and scores its texts too
    low, so that the whole prior can make it vanish. A lower weight must be as accurate here as 1 is, and more
    accurate than always naming the commonest label. The examples are weighted to the frequencies of `label_rows`.
    """
    weights = (label_rows / targets.bincount(minlength=len(label_rows)))[targets]
    weights, fits = weights / weights.mean(), []
    for prior_weight in PRIOR_WEIGHTS:
        scale, loss = _best_scale(scores, targets, log_prior := prior_weight * label_rows.log(), weights)
        right = weights[(scale * scores + log_prior).argmax(dim=1) == targets].sum()
        fits.append((Calibration(scale, prior_weight), loss, float(right)))
    (whole, _, needed), limit = fits[-1], min(loss for _, loss, _ in fits) + LIKELIHOOD_INTERVAL
    commonest = float(targets.bincount(weights).max())
    needed = max(needed - 1e-3, commonest + 1e-3)
    return next((fit for fit, loss, right in fits if loss <= limit and right >= needed), whole)


def _best_scale(scores: Tensor, targets: Tensor, log_prior: Tensor, weights: Tensor) -> tuple[float, float]:
    """The factor on the scores with the lowest summed cross-entropy, and that sum.

    The targets are smoothed as in Platt scaling, so that a few right answers do not make the head certain.
    """
    labels = scores.shape[1]
    wrong = 1 / (labels * targets.bincount()[targets, None] + 2)
    smoothed = torch.where(one_hot(targets, labels).bool(), 1 - wrong, wrong / max(labels - 1, 1)) * weights[:, None]
    below = scores - scores.amax(dim=1, keepdim=True)
    factors = torch.logspace(-1, 2, 61) / below.mean().abs().clamp(min=1e-3)
    losses = torch.stack([cross_entropy(factor * below + log_prior, smoothed, reduction="sum") for factor in factors])
    loss, best = losses.nan_to_num(torch.inf).min(dim=0)
    return float(factors[best]), float(loss)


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
