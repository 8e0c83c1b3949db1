"""Out-of-distribution detection: a text is `unsure` if its cosine with every label's centroid is below a threshold.

A probability cannot tell, since it only compares the labels with each other.
"""

import math
from collections.abc import Iterator, Sequence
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
LENGTH_SHARES = tuple(tenths / 10 for tenths in range(11))
USUAL_KEEP, SHORT_KEEP = 0.95, 0.7
"""A threshold that passes the first share of the task's rows should pass the second of very short texts.

Excerpts often miss a text's point, so short texts that people write pass more often than that.
"""
ROWS_PER_AXIS, MAX_AXES = 150, 8
"""With many labels, one principal component within the labels is ignored for every so many rows, up to that number.

More of them fit the training rows so closely that the threshold is too high for new texts.
"""

PIECE_TEMPERATURE = 1 / 3
"""In standard deviations of the task's own similarities. It is low, so that one sentence can outweigh a page."""
MIN_DEVIATION = 2e-3
"""A floor on that standard deviation, so that rounding errors cannot decide the weights."""
FULL_WEIGHT_QUANTILE = 0.25
"""A piece has the full weight from this quantile of the rows' margins on, so that all sentences on topic count."""

_STORED = {
    "scales": "topic_scales",
    "origin": "topic_origin",
    "centroids": "topic_centres",
    "threshold": "topic_floor",
    "ignored": "topic_ignored",
    "boilerplate": "topic_boilerplate",
    "boilerplate_floor": "topic_boilerplate_floor",
    "margin_cap": "topic_margin_cap",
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
    ignored: Tensor | None = None
    """[axes, width]: orthogonal directions along which texts differ whatever their topic, such as by their length.

    An axis's squared norm is the share of it that is projected out.
    """
    boilerplate: Tensor | None = None
    """[kinds, width]: the centroids of greetings, signatures and the like, for a task that reads texts in pieces."""
    boilerplate_floor: Tensor | None = None
    """The rows' median cosine with those. A lower one earns nothing, or text that is unlike both would count most."""
    margin_cap: Tensor | None = None
    temperature: Tensor | None = None

    def directions(self, features: Tensor) -> Tensor:
        """Unit vectors [texts, width]. The origin is subtracted after the projection."""
        points = features * self.scales
        if self.ignored is not None:
            points = points - points @ self.ignored.T @ self.ignored
        return normalize(points - self.origin, dim=1)

    def similarity(self, features: Tensor) -> Tensor:
        """Each text's cosine with the nearest centroid."""
        return (self.directions(features) @ self.centroids.T).amax(dim=1)

    def unsure(self, features: Tensor) -> list[bool]:
        return (self.similarity(features) < self.threshold).tolist()

    def margin(self, features: Tensor, similarity: Tensor) -> Tensor:
        """By how much each text's `similarity` exceeds its cosine with the nearest kind of boilerplate."""
        assert self.boilerplate is not None
        nearest = (self.directions(features) @ self.boilerplate.T).amax(dim=1)
        return similarity - nearest.clamp(min=self.boilerplate_floor)

    def relevance(self, features: Tensor, similarity: Tensor) -> Tensor:
        """A log-weight for each piece of a text, which grows with its margin up to the cap."""
        assert self.margin_cap is not None and self.temperature is not None
        return self.margin(features, similarity).clamp(max=self.margin_cap) / self.temperature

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
    short: Sequence[Tensor] = (),
    boilerplate: Sequence[Tensor] = (),
) -> OffTopic:
    """`labels` has the label indices of each example. Those with none share a centroid, and a group counts once.

    The threshold passes the share `keep` of the `validation` features. If there are none, it passes that share of the
    training groups, each compared with centroids that were computed without it. `short` has the features of some kinds
    of very short texts that are on topic. Length is ignored just as far as it takes for most of each kind to pass.
    `boilerplate` has the features of each kind of it. Without them, the detector cannot weigh the pieces of a text.
    """
    features, _ = weighted_means(features, groups, torch.ones(len(groups)))
    pairs = {(group, label) for group, own in zip(groups.tolist(), labels, strict=True) for label in own or [-1]}
    members, owners = torch.tensor(sorted(pairs)).T
    owners = owners.unique(return_inverse=True)[1]
    scales = torch.ones(features.shape[1])
    scales[-len(scales) // layers :] = LAST_LAYER_WEIGHTS[int(owners.max()) >= FEW_LABELS]
    plain = OffTopic(scales, torch.zeros_like(scales), torch.empty(0), torch.tensor(NO_THRESHOLD))

    for candidate in _ignoring_length(plain, features, members, owners, short) if short else [plain]:
        detector, similarity = _with_centroids(candidate, features, members, owners)
        similarity = detector.similarity(validation) if len(validation) else similarity
        usual = _threshold(similarity, USUAL_KEEP)
        if all((detector.similarity(kind) >= usual).float().mean() >= SHORT_KEEP for kind in short):
            break
    detector = replace(detector, threshold=torch.tensor(NO_THRESHOLD if keep == 1 else _threshold(similarity, keep)))
    known = validation if len(validation) else features[:MAX_EXAMPLES]
    return _weighing_pieces(detector, boilerplate, known, similarity) if boilerplate else detector


def _weighing_pieces(detector: OffTopic, boilerplate: Sequence[Tensor], known: Tensor, similarity: Tensor) -> OffTopic:
    """Adds what `relevance` needs, from the features and held-out similarities of `known` texts that are on topic."""
    centroids = normalize(torch.stack([detector.directions(kind).mean(dim=0) for kind in boilerplate]), dim=1)
    floor = (detector.directions(known) @ centroids.T).amax(dim=1).median()
    detector = replace(detector, boilerplate=centroids, boilerplate_floor=floor)
    return replace(
        detector,
        margin_cap=detector.margin(known, similarity).quantile(FULL_WEIGHT_QUANTILE),
        temperature=similarity.std(correction=0).clamp(min=MIN_DEVIATION) * PIECE_TEMPERATURE,
    )


def _threshold(similarity: Tensor, keep: float) -> float:
    """As in conformal prediction, a new text is as likely to fall into any of the n + 1 gaps between n known ones."""
    return float(np.quantile(similarity.numpy(), 1 - keep, method="weibull")) - 1e-5


def _with_centroids(detector: OffTopic, features: Tensor, members: Tensor, owners: Tensor) -> tuple[OffTopic, Tensor]:
    """The detector with its centroids, and the examples' leave-one-out similarities.

    Example `members[i]` has label `owners[i]`.
    """
    points, sizes = detector.directions(features), owners.bincount()
    sums = points.new_zeros(len(sizes), points.shape[1])
    for part in torch.arange(len(members)).split(4096):
        sums.index_add_(0, owners[part], points[members[part]])
    detector = replace(detector, centroids=normalize(sums, dim=1))

    members, owners = members[members < MAX_EXAMPLES], owners[members < MAX_EXAMPLES]
    cosines = points[:MAX_EXAMPLES] @ detector.centroids.T
    held_out = (points[members] * normalize(sums[owners] - points[members], dim=1)).sum(dim=1)
    # Too few examples show no tail, and the prompt has pulled them together. A text then need only be as near as they
    # are to another label.
    usable = (sizes[owners] > 1) & (len(points) >= MIN_EXAMPLES)
    cosines[members, owners] = torch.where(usable, held_out, NO_THRESHOLD)
    return detector, cosines.amax(dim=1)


def _ignoring_length(
    plain: OffTopic, features: Tensor, members: Tensor, owners: Tensor, short: Sequence[Tensor]
) -> Iterator[OffTopic]:
    """Detectors that ignore more and more of the direction from the examples' mean to that of the short texts."""
    mean = features.mean(dim=0) * plain.scales
    axes = torch.stack([kind.mean(dim=0) for kind in short]).mean(dim=0, keepdim=True) * plain.scales - mean
    if owners.max() >= FEW_LABELS:
        axes = torch.cat([_axes_within(features[members[:MAX_EXAMPLES]] * plain.scales, owners[:MAX_EXAMPLES]), axes])
    axes = torch.linalg.qr(axes.T).Q.T
    for share in LENGTH_SHARES:
        ignored = torch.cat([axes[:-1], math.sqrt(share) * axes[-1:]])
        yield replace(plain, origin=-(mean @ ignored.T) @ ignored, ignored=ignored)  # The examples' mean stays put.


def _axes_within(points: Tensor, owners: Tensor) -> Tensor:
    """The first principal components [axes, width] of the points' differences from their own label's mean."""
    residuals = points - weighted_means(points, owners, torch.ones(len(owners)))[0][owners]
    count = min(MAX_AXES, (len(points) - len(owners.unique())) // ROWS_PER_AXIS)
    return torch.svd_lowrank(residuals, q=2 * count, niter=4)[2].T[:count] if count else points[:0]
