"""Whether a text is about what a task's rows are about: how near it lies to the nearest label's mean.

A probability cannot tell, since it only compares the labels with each other. No single row's features are kept.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.settings.recipes import TopicRules

NO_FLOOR = -10.0
"""Below every nearness."""


@dataclass(frozen=True, eq=False)
class Topics:
    scales: Tensor
    origin: Tensor
    """A text's direction is that of `features * scales - origin`."""
    centres: Tensor
    """[labels, width], each a little longer than 1."""
    floor: Tensor
    """A text whose product with every centre is lower is unsure."""

    def nearness(self, features: Tensor) -> Tensor:
        return (normalize(features * self.scales - self.origin, dim=1) @ self.centres.T).amax(dim=1)

    def unsure(self, features: Tensor) -> list[bool]:
        return (self.nearness(features) < self.floor).tolist()

    def tensors(self) -> dict[str, Tensor]:
        return {f"topic_{name}": tensor for name, tensor in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], device: torch.device) -> Self | None:
        own = {name.removeprefix("topic_"): t.to(device) for name, t in tensors.items() if name.startswith("topic_")}
        return cls(**own) if own else None


def fit_topics(
    features: Tensor, groups: list[list[int]], unseen: Tensor, layers: int, keep: float, rules: TopicRules
) -> Topics:
    """`groups` has the numbers of the centres that each row belongs to. The floor lets `keep` of the `unseen` rows
    pass, or if those are too few, of the training rows, each held against centres that it has no part in.
    """
    rows, owners = torch.tensor([(row, group) for row, own in enumerate(groups) for group in own]).T
    owners = owners.unique(return_inverse=True)[1]
    sizes = owners.bincount()
    many = len(sizes) > rules.few_labels
    shares = torch.tensor([1.0] * (layers - 1) + [rules.last_layer_share if many else 1.0])
    scales = shares.repeat_interleave(features.shape[1] // layers)
    origin = features.mean(dim=0) * scales * rules.centring * many
    points = normalize(features * scales - origin, dim=1)
    sums = points.new_zeros(len(sizes), points.shape[1])
    for part in torch.arange(len(rows)).split(4096):
        sums.index_add_(0, owners[part], points[rows[part]])
    lengths = _lengths(sums, sizes)
    topics = Topics(scales, origin, normalize(sums, dim=1) * lengths[:, None], torch.tensor(NO_FLOOR))
    if keep == 1:
        return topics

    if len(unseen) >= rules.enough_unseen:
        nearness = topics.nearness(unseen)
    else:
        judged = rows < rules.judged_rows
        cosines, rows, owners = points[: rules.judged_rows] @ topics.centres.T, rows[judged], owners[judged]
        others = (points[rows] * normalize(sums[owners] - points[rows], dim=1)).sum(dim=1) * lengths[owners]
        # So few rows show no tail, and the prompt has drawn them together. A text need only be as near as they are
        # to another label.
        cosines[rows, owners] = torch.where((sizes[owners] > 1) & (len(points) >= rules.fewest_rows), others, NO_FLOOR)
        nearness = cosines.amax(dim=1)
    # A new text is as likely to fall into any of the n + 1 gaps between n known ones.
    floor = np.quantile(nearness.numpy(), 1 - keep, method="weibull") - 1e-5
    return replace(topics, floor=torch.tensor(float(floor)))


def _lengths(sums: Tensor, sizes: Tensor) -> Tensor:
    """The mean of few rows is further from new ones than the mean of many. These factors make up for it."""
    alike = ((sums.square().sum() - sizes.sum()) / (sizes * (sizes - 1)).sum().clamp(min=1)).clamp(0.05, 1)
    return (1 + (1 - alike) / alike / sizes).sqrt()
