"""One-vs-rest ridge regression with Platt scaling, for several labels an example.

It is solved in the dual, so one matrix inverse serves all labels and gives exact leave-one-out predictions.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.heads.calibration import best_threshold, fit_platt
from qtuning.heads.linear import LinearHead, TrainingSet, weighted_means

PENALTY = 0.15
PRIOR_SCORE, PRIOR_EXAMPLES = 0.35, 2.0
"""A label's mean score on its own examples is smoothed with this many examples of this score."""
POOL_WEIGHT = 0.5
"""An unlabelled text weighs this much, where a labelled row weighs 1."""


@dataclass(frozen=True, eq=False)
class Ridge:
    """The design matrix has a row for each group, and then one for each label's name."""

    regression: LinearHead
    """Predicts the targets of 0 and 1."""
    kernel: LinearHead
    """From features to their kernel values with the design's rows."""
    inverse: Tensor
    """The inverse of the penalised kernel matrix."""
    duals: Tensor
    """[rows, labels]"""
    slopes: Tensor
    shift: float = 0.0
    """A label's logit is its slope times its prediction, plus the shift."""
    threshold: float = 0.5
    """The probability from which a label is given."""

    def head(self) -> LinearHead:
        weight, bias = self.regression.weight, self.regression.bias
        return LinearHead(self.slopes[:, None] * weight, self.slopes * bias + self.shift)

    def held_out_logits(self, features: Tensor, groups: Tensor) -> Tensor:
        # Without row i, the dual coefficients are duals - inverse[:, i] duals[i] / inverse[i, i].
        own = (self.kernel(features) * self.inverse[groups]).sum(dim=1) / self.inverse[groups, groups]
        predictions = self.regression(features) - torch.where(groups < 0, 0, own)[:, None] * self.duals[groups]
        return self.slopes * predictions + self.shift


def fit_ridge(data: TrainingSet) -> Ridge:
    """The calibration and the threshold are fitted to leave-one-out predictions."""
    ridge = _solve(data)
    predictions = ridge.held_out_logits(data.features, data.groups)
    # Ridge shrinks a rare label's scores the most. Part of that is given back, so that one threshold suits all labels.
    own, positives = (predictions * data.targets).sum(dim=0), data.targets.sum(dim=0)
    scales = ((own + PRIOR_SCORE * PRIOR_EXAMPLES) / (positives + PRIOR_EXAMPLES)).clamp(min=0.05).rsqrt()
    slope, shift = fit_platt(scales * predictions, data.targets)
    threshold = best_threshold((slope * scales * predictions + shift).sigmoid(), data.targets)
    return replace(ridge, slopes=slope * scales, shift=shift, threshold=threshold)


def self_trained(ridge: Ridge, data: TrainingSet, pool: Tensor) -> LinearHead:
    """The head after one more fit, which also has the `pool`'s features, with the head's probabilities as targets.

    The calibration stays that of `ridge`, so that it rests on labelled rows alone.
    """
    taught = data.extended(pool, ridge.head()(pool).sigmoid(), torch.full((len(pool),), POOL_WEIGHT))
    return replace(ridge, regression=_solve(taught).regression).head()


def _solve(data: TrainingSet) -> Ridge:
    """Each group is merged into one row, so that leaving a row out leaves the whole group out."""
    features, weights = weighted_means(data.features, data.groups, data.weights)
    targets, _ = weighted_means(data.targets, data.groups, data.weights)
    mean, base_rates = features.mean(dim=0), targets.mean(dim=0)
    words, named = data.label_words - data.label_words.mean(dim=0), torch.eye(len(data.label_words), len(base_rates))
    design = torch.cat([features - mean, words])
    # The projections on the labels' names are further features.
    axes = normalize(words, dim=1)
    extended = design + design @ axes.T @ axes
    # Without an intercept the centred rows add up to zero, and the others would give a held-out row away.
    intercept = torch.cat([torch.ones(len(features)), torch.zeros(len(words))])
    gram = extended @ design.T + intercept.outer(intercept)
    gram.diagonal().add_(PENALTY / torch.cat([weights, torch.ones(len(words))]))
    inverse = torch.linalg.inv_ex(gram).inverse
    duals = inverse @ torch.cat([targets - base_rates, named - named.mean(dim=0)])
    kernel = LinearHead(extended, intercept - extended @ mean)
    regression = LinearHead(duals.T @ kernel.weight, base_rates + kernel.bias @ duals)
    return Ridge(regression, kernel, inverse, duals, torch.ones(len(base_rates)))
