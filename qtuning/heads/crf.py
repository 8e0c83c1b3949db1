"""A linear-chain conditional random field over BIO tags, fitted by softmax-margin (Gimpel and Smith, 2010).

Tag 0 is outside any entity. Label n begins with tag 2n + 1, and goes on with tag 2n + 2.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad
from torch.nn.utils.rnn import pad_sequence

CONTEXT = (1.0, 0.5, 0.35)
"""The prior's relative scale for the weights on a word's own features, on the word before, and on the word after."""
PRIOR_SCALE, DIRECTION_SCALE = 4.0, 4.0
"""The prior standard deviation of a weight, and the factor on it along the directions from earlier heads."""
INHERITED_SHARE = 0.5
"""The prior mean of a label's weights is this share of those that an earlier task's label of the same name has."""
MARGINS = (2.0, 4.0)
"""The margin that training asks for on a word outside any entity, and on one inside. With few rows, a head would
otherwise answer "outside" too often."""
ITERATIONS = 25
ILLEGAL = -1e4
TEMPERATURES = (0.5, 0.7, 1.0, 1.3, 1.6, 2.0, 2.5, 3.2, 4.0, 6.0)


@dataclass(frozen=True, eq=False)
class Sequences:
    features: Tensor
    """[words, width]: centred, and of a length near 1."""
    tags: Tensor
    """[words]"""
    lengths: list[int]

    def take(self, chosen: Sequence[bool]) -> Self:
        words = torch.tensor(chosen).repeat_interleave(torch.tensor(self.lengths))
        lengths = [length for length, taken in zip(self.lengths, chosen, strict=True) if taken]
        return type(self)(self.features[words], self.tags[words], lengths)


@dataclass(frozen=True, eq=False)
class Crf:
    weight: Tensor
    """[3, tags, width]: on a word's own features, on those of the word before, and on those of the word after."""
    bias: Tensor
    """[tags]"""
    transitions: Tensor
    """[tags, tags]: the score of each tag after each other one. A sequence begins as if after tag 0."""

    def scaled(self, factor: float) -> Self:
        return replace(self, **{name: part * factor for name, part in vars(self).items()})

    def emissions(self, data: Sequences) -> Tensor:
        """[sequences, longest, tags]"""
        scores = pad_sequence([*(data.features @ self.weight.flatten(0, 1).T).split(data.lengths)], batch_first=True)
        own, forward, backward = scores.chunk(3, dim=2)
        return own + pad(forward, (0, 0, 1, -1)) + pad(backward, (0, 0, -1, 1)) + self.bias

    def loss(self, data: Sequences, *, margin: bool = False) -> Tensor:
        """The negative log-likelihood of the tags, summed over the sequences."""
        emissions, tags = self.emissions(data), pad_sequence([*data.tags.split(data.lengths)], batch_first=True)
        real = torch.arange(tags.shape[1]) < torch.tensor(data.lengths)[:, None]
        gold = emissions.gather(2, tags[..., None])[..., 0] + self.transitions[pad(tags, (1, -1)), tags]
        if margin:
            emissions = emissions + torch.where(tags > 0, *MARGINS[::-1])[..., None] * (
                1 - one_hot(tags, len(self.bias))
            )
        return ((_log_normalisers(emissions, self.transitions) - gold) * real).sum()

    def label_weights(self) -> Tensor:
        """[labels, 2, 3 * width], in the prior's units: what tells a label's two tags from no entity."""
        by_tag = (self.weight / torch.tensor(CONTEXT)[:, None, None]).transpose(0, 1).flatten(1)
        return (by_tag[1:] - by_tag[0]).unflatten(0, (-1, 2))

    def directions(self) -> Tensor:
        """[labels + 1, 3 * width], of mean length 1: one for each label, and one that tells where an entity begins."""
        weights = self.label_weights()
        found = torch.cat([weights.mean(dim=1), (weights[:, 0] - weights[:, 1]).mean(dim=0, keepdim=True)])
        return found / found.norm(dim=1).mean().clamp(min=1e-12)


@dataclass(frozen=True, eq=False)
class Prior:
    """A Gaussian prior on the weights."""

    mean: Tensor
    """[tags, 3 * width]"""
    basis: Tensor
    """[any, 3 * width]: along these it is wider. That equals giving the head the words' projections on them as further
    features, and folds into the weights."""


def prior_from(directions: Tensor, label_weights: Sequence[Tensor | None], width: int) -> Prior:
    """From earlier heads' `directions`, and for each label the `label_weights` of an earlier one with its name."""
    blank = torch.zeros(2, 3 * width)
    mean = torch.cat([blank[:1], *(blank if own is None else INHERITED_SHARE * own for own in label_weights)])
    if not len(directions):
        return Prior(mean, blank[:0])
    # The principal components, each with the square root of its share of the first one's singular value.
    values, loadings = torch.linalg.eigh((directions @ directions.T).double())
    shares = (values / values[-1]).clamp(min=0).pow(0.25).float()
    return Prior(mean, DIRECTION_SCALE * shares[:, None] * normalize(loadings.T.float() @ directions, dim=1))


def fit_crf(data: Sequences, prior: Prior) -> Crf:
    """The maximum a posteriori estimate, by L-BFGS."""
    tags, width = len(prior.mean), data.features.shape[1]
    shapes = prior.mean.shape, (tags, len(prior.basis)), (tags,), (tags, tags)
    own, borrowed, bias, transitions = parameters = [torch.zeros(shape, requires_grad=True) for shape in shapes]
    context, sharing, illegal = torch.tensor(CONTEXT)[:, None, None], _tag_sharing(tags), _illegal_transitions(tags)

    def model() -> Crf:
        weight = prior.mean + PRIOR_SCALE * sharing @ (own + borrowed @ prior.basis)
        return Crf(weight.unflatten(1, (3, width)).transpose(0, 1) * context, 3 * bias, transitions + illegal)

    def objective() -> Tensor:
        optimiser.zero_grad()
        loss = model().loss(data, margin=True) + sum(part.square().sum() for part in parameters) / 2
        loss.backward()
        return loss

    optimiser = torch.optim.LBFGS(parameters, max_iter=ITERATIONS, history_size=6, line_search_fn="strong_wolfe")
    if data.lengths:
        optimiser.step(objective)
    with torch.no_grad():
        return model()


def fit_temperature(held_out: Sequence[tuple[Crf, Sequences]]) -> float:
    """The temperature with the highest likelihood, for heads with sequences that they were not fitted to."""
    if not held_out:
        return TEMPERATURES[len(TEMPERATURES) // 2]
    return min(TEMPERATURES, key=lambda value: sum(float(crf.scaled(1 / value).loss(data)) for crf, data in held_out))


def _tag_sharing(tags: int) -> Tensor:
    """A factor of the tags' prior covariance. A label's two tags share most of their weights, and so do all first tags
    of entities, and all later ones."""
    tag = torch.arange(tags)
    same_label, same_place = (tag[:, None] + 1) // 2 == (tag + 1) // 2, tag[:, None] % 2 == tag % 2
    shared = (same_label.float() + same_place.float()) * (tag[:, None] * tag > 0)
    return torch.linalg.cholesky(shared + torch.eye(tags) / 4)


def _log_normalisers(emissions: Tensor, transitions: Tensor) -> Tensor:
    """The forward algorithm: [sequences, longest], whose sum over a sequence's words is its log partition function."""
    highest = emissions.detach().amax(dim=2)
    weights, factors = (emissions - highest[..., None]).clamp(min=-30).exp(), transitions.clamp(max=20).exp()
    incoming, totals = factors[0], []
    for weight in weights.unbind(dim=1):
        forward = incoming * weight
        totals.append(forward.sum(dim=1, keepdim=True))
        incoming = forward / totals[-1] @ factors
    return highest + torch.cat(totals, dim=1).log()


def _illegal_transitions(tags: int) -> Tensor:
    """An entity can go on only after a tag of its own label."""
    before, after = torch.arange(tags)[:, None], torch.arange(tags)
    goes_on = (after > 0) & (after % 2 == 0)
    return torch.where(goes_on & (before != after) & (before != after - 1), ILLEGAL, 0.0)
