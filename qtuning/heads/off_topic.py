"""Out-of-distribution detection: a text is `unsure` if its cosine with every label's centroid is below a threshold.

A probability cannot tell, since it only compares the labels with each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.heads.linear import weighted_means

NO_THRESHOLD = -10.0
"""Lower than any cosine, and finite, so that a quantile can interpolate from it."""
FEW_LABELS, LAST_LAYER_WEIGHTS = 12, (0.5, 2.0)
"""The last layer's weight in the similarity, for a task with up to `FEW_LABELS` labels and for one with more.

It is lower with few labels, where the prompt pulls the last layer of any text towards one of them.
"""
MIN_EXAMPLES, MAX_EXAMPLES = 16, 2048
"""The bounds on the number of training examples that the threshold is fitted to."""

PIECE_TEMPERATURE = 1 / 12
"""In standard deviations of the task's own similarities. It is low, so that one sentence can outweigh a page."""

_STORED = {
    "scales": "topic_scales",
    "origin": "topic_origin",
    "centroids": "topic_centres",
    "threshold": "topic_floor",
    "length_axis": "topic_length_axis",
    "typical": "topic_typical",
    "temperature": "topic_temperature",
}


@dataclass(frozen=True, eq=False)
class OffTopic:
    """The optional parts are missing from the snapshots of earlier releases."""

    scales: Tensor
    origin: Tensor
    centroids: Tensor
    """[labels, width]"""
    threshold: Tensor
    length_axis: Tensor | None = None
    """The unit vector along which very short texts differ from the task's rows, whatever their topic."""
    typical: Tensor | None = None
    """The median similarity of the task's own texts."""
    temperature: Tensor | None = None

    def directions(self, features: Tensor) -> Tensor:
        """Unit vectors [texts, width]. The length axis is projected out before the origin is subtracted."""
        points = features * self.scales
        if self.length_axis is not None:
            points = points - (points @ self.length_axis)[:, None] * self.length_axis
        return normalize(points - self.origin, dim=1)

    def similarity(self, features: Tensor) -> Tensor:
        """Each text's cosine with the nearest centroid."""
        return (self.directions(features) @ self.centroids.T).amax(dim=1)

    def unsure(self, features: Tensor) -> list[bool]:
        return (self.similarity(features) < self.threshold).tolist()

    def relevance(self, similarity: Tensor) -> Tensor:
        """A log-weight for each piece of a text. It is highest for all that are as near the topic as a typical row."""
        assert self.typical is not None and self.temperature is not None
        return similarity.clamp(max=self.typical) / self.temperature

    def to(self, device: torch.device) -> Self:
        return type(self)(**{name: tensor.to(device) for name, tensor in vars(self).items() if tensor is not None})

    def tensors(self) -> dict[str, Tensor]:
        return {_STORED[name]: tensor for name, tensor in vars(self).items() if tensor is not None}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self | None:
        """None for a snapshot from a release that had no such detector."""
        found = {name: tensors[stored] for name, stored in _STORED.items() if stored in tensors}
        return cls(**found) if found else None


def fit_off_topic(
    features: Tensor,
    labels: Sequence[Sequence[int]],
    groups: Tensor,
    validation: Tensor,
    *,
    layers: int,
    keep: float,
    short: Tensor | None = None,
) -> OffTopic:
    """`labels` has the label indices of each example. Those with none share a centroid, and a group counts once.

    The threshold passes the share `keep` of the `validation` features. If there are none, it passes that share of the
    training groups, each compared with centroids that were computed without it. `short` has the features of some
    very short texts, such as the labels' names.
    """
    features, _ = weighted_means(features, groups, torch.ones(len(groups)))
    pairs = {(group, label) for group, own in zip(groups.tolist(), labels, strict=True) for label in own or [-1]}
    members, owners = torch.tensor(sorted(pairs)).T
    owners = owners.unique(return_inverse=True)[1]
    sizes = owners.bincount()

    scales = torch.ones(features.shape[1])
    scales[-len(scales) // layers :] = LAST_LAYER_WEIGHTS[len(sizes) > FEW_LABELS]
    detector = OffTopic(scales, torch.zeros_like(scales), torch.empty(0), torch.tensor(NO_THRESHOLD))
    if short is not None:  # Every text is moved along the axis to where the training rows' mean is.
        mean = features.mean(dim=0) * scales
        axis = normalize(short.mean(dim=0) * scales - mean, dim=0)
        detector = replace(detector, origin=-(mean @ axis) * axis, length_axis=axis)
    points = detector.directions(features)
    sums = points.new_zeros(len(sizes), points.shape[1])
    for part in torch.arange(len(members)).split(4096):
        sums.index_add_(0, owners[part], points[members[part]])
    detector = replace(detector, centroids=normalize(sums, dim=1))

    if len(validation):
        similarity = detector.similarity(validation)
    else:
        members, owners = members[members < MAX_EXAMPLES], owners[members < MAX_EXAMPLES]
        cosines = points[:MAX_EXAMPLES] @ detector.centroids.T
        held_out = (points[members] * normalize(sums[owners] - points[members], dim=1)).sum(dim=1)
        # Too few examples show no tail, and the prompt has pulled them together. A text then need only be as near as
        # they are to another label.
        usable = (sizes[owners] > 1) & (len(points) >= MIN_EXAMPLES)
        cosines[members, owners] = torch.where(usable, held_out, NO_THRESHOLD)
        similarity = cosines.amax(dim=1)
    # As in conformal prediction, a new text is as likely to fall into any of the n + 1 gaps between n known ones.
    threshold = np.quantile(similarity.numpy(), 1 - keep, method="weibull") - 1e-5
    return replace(
        detector,
        threshold=torch.tensor(NO_THRESHOLD if keep == 1 else float(threshold)),
        typical=similarity.median(),
        temperature=similarity.std(correction=0).clamp(min=1e-4) * PIECE_TEMPERATURE,
    )
