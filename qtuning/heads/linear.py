"""What a head is fitted to, and what comes out. Heads are fitted on the CPU, by pure functions."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor
from torch.nn.functional import linear


@dataclass(frozen=True, eq=False)
class LinearHead:
    weight: Tensor
    """[labels, width]"""
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """Logits [examples, labels]."""
        return linear(features, self.weight, self.bias)

    def scaled(self, factor: float) -> Self:
        return type(self)(factor * self.weight, factor * self.bias)

    def to(self, device: torch.device) -> Self:
        return type(self)(self.weight.to(device), self.bias.to(device))


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Every label has an example. Where a head takes only the first examples, those must be a fair sample."""

    features: Tensor
    """[examples, width]. The penalties assume that their variances add up to about 1."""
    targets: Tensor
    """[examples] of label indices, or with several labels an example, [examples, labels] of 0 and 1."""
    weights: Tensor
    """[examples], positive and about 1 on average."""
    groups: Tensor
    """[examples], numbered from 0 without gaps. The examples of a group, such as twins, are held out together."""
    label_words: Tensor
    """[labels, width]: the features of each label's name, read as a text. It has no rows if the names are not used."""

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, kept: Tensor | slice) -> Self:
        """Some of the examples, with their groups numbered anew."""
        groups = self.groups[kept].unique(return_inverse=True)[1]
        return replace(
            self, features=self.features[kept], targets=self.targets[kept], weights=self.weights[kept], groups=groups
        )

    def extended(self, features: Tensor, targets: Tensor, weights: Tensor) -> Self:
        """With further examples at the end, each in a group of its own."""
        groups = torch.arange(len(features)) + self.groups.max() + 1
        added = {"features": features, "targets": targets, "weights": weights, "groups": groups}
        return replace(self, **{name: torch.cat([getattr(self, name), part]) for name, part in added.items()})


class CrossValidated(Protocol):
    """A head that can score a training example as if it had been fitted without that example's group."""

    def held_out_logits(self, features: Tensor, groups: Tensor) -> Tensor:
        """[examples, labels], differentiable in `features`. An example outside the training set has the group -1."""


def weighted_means(values: Tensor, owners: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of `values` [n, width] for each of the `owners` [n], which count from 0, and each one's total weight."""
    totals = owners.bincount(weights)
    sums = values.new_zeros(len(totals), values.shape[1]).index_add_(0, owners, values * weights[:, None])
    return sums / totals[:, None], totals
