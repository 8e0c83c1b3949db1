"""A linear head for which every label is as likely as any other, however many rows it has.

Each label is its rows' mean. A text takes the nearest, in the metric in which rows scatter alike in all directions
around their labels: A = (R^T R + penalty)^-1 for the residuals R. The cost is linear in the rows and the labels.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.settings.recipes import DiscriminantRules


class Rows(NamedTuple):
    """What a head is fitted to. Every label has a row, and the first rows are a fair sample."""

    features: Tensor
    truth: Tensor
    words: Tensor
    """[labels or 0, width]: the features of each label's own words."""

    def only(self, kept: Tensor) -> "Rows":
        return Rows(self.features[kept], self.truth[kept], self.words)

    def means(self) -> Tensor:
        sizes = self.truth.bincount()
        sums = self.features.new_zeros(len(sizes), self.features.shape[1]).index_add_(0, self.truth, self.features)
        return sums / sizes[:, None]


def fit_discriminant(rows: Rows, rules: DiscriminantRules) -> tuple[Tensor, Tensor]:
    """The weight and the bias. At a label's mean, its score leads the others' by about 1."""
    means, sizes = rows.means(), rows.truth.bincount().float()
    classes, harmonic = len(sizes), 1 / sizes.reciprocal().mean()
    few = classes <= rules.few_labels
    centre, penalty = means.mean(dim=0), rules.penalty if few else rules.penalty_for_many
    # A label with many rows must not decide the metric alone, and one with a single row shows no scatter.
    sample = (sizes[rows.truth] > 1).nonzero().flatten()[: rules.scatter_rows]
    owners = rows.truth[sample]
    sampled = owners.bincount(minlength=classes).float()
    weights = (sampled.median().clamp(min=2) / sampled[owners]).clamp(max=1)
    residuals = (rows.features[sample] - means[owners]) * weights.sqrt()[:, None]

    means, share = means - centre, 0.0
    if len(rows.words):  # All labels lean on their words alike, or a rare one would lie apart for that alone.
        apart, share = rows.words - centre - means, rules.words_weight / (float(harmonic) + rules.words_weight)
        residuals = torch.cat([residuals, (rules.words_weight * (1 - share)) ** 0.5 * apart[: rules.scatter_words]])
        means = means + share * (apart - apart.mean(dim=0))
    axes = rules.label_axes_length * normalize(rows.words - rows.words.mean(dim=0), dim=1) if few else rows.words[:0]
    means, residuals = (torch.cat([part, part @ axes.T], dim=1) for part in (means, residuals))

    inverse = torch.linalg.inv_ex(residuals @ residuals.T + penalty * torch.eye(len(residuals))).inverse
    weight = (means - (means @ residuals.T @ inverse) @ residuals) / penalty
    lengths = (weight * means).sum(dim=1).clamp(min=1e-8)

    # The mean of n rows is off by 1 / n of a new row's squared distance, and so seems further from every text than
    # its label is. A row's leverage h gives that distance for a metric that has not seen it: h / (1 - h).
    leverage = (1 - penalty * inverse.diagonal()[: len(sample)]) * (sizes / (sizes - 1))[owners]
    distance = (leverage / (1 - leverage).clamp(min=1e-3)).sum() / weights.sum().clamp(min=1)
    errors = distance * (1 - share) ** 2 / sizes

    # Angles rank labels of equal size better than distances do, so those are brought to one length.
    stretch = (lengths.mean() / lengths) ** (harmonic / sizes.mean() / 2)
    weight, bias = stretch[:, None] * weight, (errors - errors.mean() - stretch.square() * lengths) / 2
    weight = weight[:, : len(centre)] + weight[:, len(centre) :] @ axes
    scale = (classes - 1) / classes / lengths.mean().clamp(min=1e-3)
    return scale * weight, scale * (bias - weight @ centre)
