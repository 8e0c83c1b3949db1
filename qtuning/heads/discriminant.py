"""Linear discriminant analysis with a shrunk covariance and equal priors, for one label an example.

With the within-class residuals R, a text takes the class mean that is nearest in the metric (R^T R + shrinkage I)^-1.
Woodbury's identity inverts that in the space of the examples, which are fewer than the features.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.heads.linear import LinearHead, TrainingSet, weighted_means

SHRINKAGE = 1.0
LABEL_AXIS_LENGTH = 3.0
"""The projections on the labels' names are further features, of this length, so those directions are shrunk less."""
MAX_RESIDUALS, MAX_LABEL_WORDS = 2048, 256
"""The covariance takes at most this many examples and names, so that the cost is linear in examples and labels."""
FOLDS = 5
HELD_OUT_SCALE = 2.3
"""Times ln(labels), it makes logits of out-of-fold scores. They stay soft, so that every example keeps a gradient."""


def fit_discriminant(data: TrainingSet) -> LinearHead:
    """The scores are uncalibrated: at a class mean, that class leads the others by about 1."""
    means, totals = weighted_means(data.features, data.targets, data.weights)
    counts = data.targets.bincount()
    sizes = totals.square() / data.targets.bincount(data.weights.square())  # Kish's effective sample sizes.
    typical_size, centre = float(1 / sizes.reciprocal().mean()), means.mean(dim=0)
    used = (counts[data.targets] > 1).nonzero().flatten()[:MAX_RESIDUALS]  # A class's only example has no residual.
    classes, weights = data.targets[used], data.weights[used]
    residuals = (data.features[used] - means[classes]) * weights.sqrt()[:, None]
    means = means - centre

    # A label's name counts as one more example. Every mean moves by the same share, or a rare class would stand apart.
    words, share = data.label_words, 0.0
    if len(words):
        offsets, share = words - centre - means, 1 / (typical_size + 1)
        residuals = torch.cat([residuals, math.sqrt(1 - share) * offsets[:MAX_LABEL_WORDS]])
        means = means + share * (offsets - offsets.mean(dim=0))
    axes = LABEL_AXIS_LENGTH * normalize(words - words.mean(dim=0), dim=1)[:MAX_LABEL_WORDS]
    means, residuals = (torch.cat([part, part @ axes.T], dim=1) for part in (means, residuals))

    inverse = torch.linalg.inv_ex(residuals @ residuals.T + SHRINKAGE * torch.eye(len(residuals))).inverse
    weight = (means - (means @ residuals.T @ inverse) @ residuals) / SHRINKAGE
    squared_norms = (weight * means).sum(dim=1).clamp(min=1e-8)

    # Sampling error adds d / n to every squared distance from the mean of n examples, which would hide rare classes.
    # d is a new example's squared distance from its class. An example with leverage h estimates it as h / (1 - h).
    leverage = (1 - SHRINKAGE * inverse.diagonal()[: len(used)]) * (counts / (counts - 1))[classes]
    distance = (leverage / (1 - leverage).clamp(min=1e-3)).sum() / weights.sum().clamp(min=1)
    errors = distance * (1 - share) ** 2 / sizes

    # Among classes of equal size, cosines rank better than distances. The more even they are, the nearer to one norm.
    stretch = (squared_norms.mean() / squared_norms) ** (typical_size / sizes.mean() / 2)
    weight, bias = stretch[:, None] * weight, (errors - errors.mean() - stretch.square() * squared_norms) / 2
    weight = weight[:, : len(centre)] + weight[:, len(centre) :] @ axes
    scale = (1 - 1 / len(sizes)) / float(squared_norms.mean().clamp(min=1e-3))
    return LinearHead(weight, bias - weight @ centre).scaled(scale)


@dataclass(frozen=True, eq=False)
class Folds:
    """Grouped, stratified cross-validation: for each fold, a discriminant that was fitted to the other folds."""

    heads: tuple[LinearHead, ...]
    of_group: Tensor
    """[groups]: each group's fold. It is -1 for a group that every head has seen, as its label has no other."""

    def scores(self, features: Tensor, groups: Tensor) -> Tensor:
        """Out-of-fold scores [examples, labels]. The first head scores the examples that are in no fold."""
        folds = torch.where(groups < 0, 0, self.of_group[groups].clamp(min=0))
        parts = [head(features[folds == fold]) for fold, head in enumerate(self.heads)]
        return torch.cat(parts)[folds.argsort(stable=True).argsort()]

    def held_out_logits(self, features: Tensor, groups: Tensor) -> Tensor:
        return HELD_OUT_SCALE * math.log(len(self.heads[0].bias)) * self.scores(features, groups)

    def held_out(self, groups: Tensor) -> Tensor:
        """For each example, whether some head was fitted without it."""
        return self.of_group[groups] >= 0


def fit_folds(data: TrainingSet) -> Folds:
    groups, labels = int(data.groups.max()) + 1, int(data.targets.max()) + 1
    strata = torch.full((groups,), labels).scatter_reduce(0, data.groups, data.targets, "amin")
    of_group = strata.argsort(stable=True).argsort() % FOLDS
    # A head needs every label, so a label that lies in a single fold is not held out.
    folds_of_label = torch.zeros(labels, FOLDS).index_put_((data.targets, of_group[data.groups]), torch.tensor(1.0))
    of_group[data.groups[folds_of_label.sum(dim=1)[data.targets] == 1]] = -1
    return Folds(tuple(fit_discriminant(data[of_group[data.groups] != fold]) for fold in range(FOLDS)), of_group)
