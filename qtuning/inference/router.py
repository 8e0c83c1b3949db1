"""Finds the task that a text belongs to, from embeddings of the tasks' texts. Nothing here imports torch.

The embeddings are whitened by their covariance within labels, as in linear discriminant analysis. A text's cosines with
the labels' centroids make a shortlist. A label on it also scores for how much of the text its examples' span holds.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

SHRINKAGE = 2.0
"""This multiple of the mean variance is added to the covariance's diagonal."""
SHORTLIST = 10
SPAN_RIDGE = 0.3
INVERSE_TEMPERATURE = 12.0
"""Of the softmax in which the labels of one task add up."""
DEVIATIONS = 2.75
"""A text fits its task unless its cosine is this many standard deviations below those of the task's own texts."""
LEAST_SHARE = 0.25
"""Nor does it fit below this share of their mean. That matters for hashed words, whose cosines vary widely."""
FEWEST_TO_REFUSE = 8
"""Fewer texts that share a label do not show how much a task's texts vary, so every text fits."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Some of one task's texts."""

    embeddings: np.ndarray
    """[texts, width]"""
    groups: np.ndarray
    """[texts]: a number that is equal for the texts of one label."""


class Topic:
    """Tells whether a text fits one task, by its cosine with the nearest of the labels' centroids."""

    def __init__(self, embeddings: np.ndarray, groups: np.ndarray) -> None:
        points, rows, own = _unit(embeddings), np.arange(len(groups)), np.unique(groups, return_inverse=True)[1]
        sums = np.zeros((own.max() + 1, points.shape[1]), np.float32)
        np.add.at(sums, own, points)
        self._centroids = _unit(sums)
        cosines = points @ self._centroids.T
        cosines[rows, own] = (points * _unit(sums[own] - points)).sum(axis=1)  # Each text is left out of its centroid.
        nearest, self._least = cosines.max(axis=1)[np.bincount(own)[own] > 1], -np.inf
        if len(nearest) >= FEWEST_TO_REFUSE:
            self._least = max(nearest.mean() - DEVIATIONS * nearest.std(ddof=1), LEAST_SHARE * nearest.mean())

    def fits(self, embeddings: np.ndarray) -> np.ndarray:
        return _dots(_unit(embeddings), self._centroids).max(axis=1) > self._least


class Router:
    """It is computed in closed form, and never changes, so threads may share it."""

    def __init__(self, tasks: Mapping[str, Examples], topic_columns: slice) -> None:
        self._names, self._columns = [*tasks], topic_columns
        self._topics = [Topic(task.embeddings[:, topic_columns], task.groups) for task in tasks.values()]
        groups = [
            (owner, task.embeddings[task.groups == group])
            for owner, task in enumerate(tasks.values())
            for group in np.unique(task.groups)
        ]
        self._owners = np.array([owner for owner, _ in groups])
        everything = np.concatenate([own for _, own in groups])
        self._mean = everything.mean(axis=0)
        within = np.concatenate([own - own.mean(axis=0) for _, own in groups])
        covariance = (within.T @ within / len(within)).astype(np.float64)
        # With one text a label there is no variance within labels.
        ridge = SHRINKAGE * max(covariance.diagonal().mean(), 0.25 * everything.var(axis=0).mean(), 1e-9)
        root = np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))
        self._whitening = np.linalg.inv(root).astype(np.float32)
        points = np.split(self._points(everything), np.cumsum([len(own) for _, own in groups])[:-1])
        self._centroids = _unit(np.stack([own.sum(axis=0) for own in points]))
        self._spans = [_span(own) for own in points]

    def route(self, embeddings: np.ndarray) -> list[str | None]:
        """Each text's task, or None where the text is unlike even the nearest one."""
        points = self._points(embeddings)
        owners = np.array([*map(self._nearest, points, _dots(points, self._centroids))])
        fits = np.zeros(len(owners), bool)
        for owner in np.unique(owners):
            fits[owners == owner] = self._topics[owner].fits(embeddings[owners == owner, self._columns])
        return [self._names[owner] if fit else None for owner, fit in zip(owners, fits, strict=True)]

    def _points(self, embeddings: np.ndarray) -> np.ndarray:
        return _unit(_dots(embeddings - self._mean, self._whitening))

    def _nearest(self, point: np.ndarray, cosines: np.ndarray) -> int:
        listed = np.argsort(-cosines)[:SHORTLIST]
        scores = cosines[listed] + [np.linalg.norm(_dots(point[None], self._spans[label])) for label in listed]
        return int(np.bincount(self._owners[listed], np.exp(INVERSE_TEMPERATURE * scores)).argmax())


def _span(points: np.ndarray) -> np.ndarray:
    """[points, width]. The length of a vector's product with it is that of its ridge projection on the points."""
    root = np.linalg.cholesky(points @ points.T + SPAN_RIDGE * np.eye(len(points)))
    return np.linalg.solve(root, points).astype(np.float32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`first @ second.T`. For a few rows it avoids BLAS, whose threads would spin against those of ONNX Runtime."""
    return np.einsum("aw,bw->ab", first, second) if len(first) < 32 else first @ second.T
