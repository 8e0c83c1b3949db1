"""Self-training (Yarowsky, 1995): the discriminant labels a pool of texts, and is fitted again with those rows."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.heads.discriminant import fit_discriminant
from qtuning.heads.linear import LinearHead, TrainingSet, weighted_means

ROUNDS = 3
POOL_WEIGHT = 0.2
"""A text of the pool weighs this much times its confidence, where a labelled row weighs 1."""
NAME_SHARE = 0.65
"""A name lies further from the other labels than its texts do, so it is drawn in to this share of the distance."""
LOGIT_SPREAD = 2.0
"""Confidences are a softmax of the scores, scaled to this standard deviation over the labels."""


def with_names_shifted(data: TrainingSet, rowless: Tensor, pool: Tensor) -> TrainingSet:
    """Moves the one example of each `rowless` label, which is its name, to where its texts are expected.

    Names differ from texts in much the same way for all labels. The labels that have rows show how, or else the pool.
    """
    means, _ = weighted_means(data.features, data.targets, data.weights)
    if rowless.all():
        shift = pool.mean(dim=0) - means.mean(dim=0) if len(pool) else torch.zeros(means.shape[1])
        return replace(data, features=data.features + shift, label_words=data.label_words + shift)
    if not rowless.any():
        return data
    expected = means[~rowless].mean(dim=0) + NAME_SHARE * (data.features - data.label_words[~rowless].mean(dim=0))
    return replace(data, features=torch.where(rowless[data.targets, None], expected, data.features))


def fit_names(data: TrainingSet, layers: int) -> LinearHead:
    """With names alone, a text takes the one that it is nearest to in the last layer, which was trained for that."""
    centre = data.label_words.mean(dim=0)
    weight = (data.label_words - centre).unflatten(1, (layers, -1))
    weight = normalize(torch.cat([torch.zeros_like(weight[:, :-1]), weight[:, -1:]], dim=1).flatten(1), dim=1)
    return LinearHead(weight, -weight @ centre)


def self_train(head: LinearHead, data: TrainingSet, pool: Tensor) -> tuple[LinearHead, TrainingSet]:
    """The head after some rounds, and `data` followed by the pool with its labels and weights."""
    taught = data
    for _ in range(ROUNDS if len(pool) else 0):
        scores = head(pool)
        spread = scores.std(dim=1, correction=0).mean().clamp(min=1e-6)
        confidence, labels = (LOGIT_SPREAD * scores / spread).softmax(dim=1).max(dim=1)
        taught = data.extended(pool, labels, POOL_WEIGHT * confidence)
        head = fit_discriminant(taught)
    return head, taught
