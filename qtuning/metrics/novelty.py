"""How unlike some known texts a text is. Nothing here imports torch."""

import numpy as np

RIDGE = 0.3
"""As a share of the known texts' total variance."""


class Novelty:
    """The loss with which a ridge regression rebuilds a text's embedding from the known ones.

    This is the predictive variance of a Gaussian process with a linear kernel.
    """

    def __init__(self, known: np.ndarray) -> None:
        """`known` is [texts, width]."""
        exact = known.astype(np.float64)
        ridge = RIDGE * exact.var(axis=0).sum() + 1e-6
        inverse_root = np.linalg.inv(np.linalg.cholesky(exact @ exact.T + ridge * np.eye(len(known))))
        self._basis = (inverse_root @ exact).astype(np.float32)
        self.leave_one_out: np.ndarray = 1 / np.square(inverse_root).sum(axis=0) - ridge
        """The novelty of each known text against the others."""

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return np.square(embeddings).sum(axis=1) - np.square(embeddings @ self._basis.T).sum(axis=1)
