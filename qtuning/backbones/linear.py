"""Linear classifiers on fixed features: the head that answers, and the one that the prompt is trained against."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, one_hot


class LeaveOneOut:
    """Ridge regression on a table of rows, which scores each of them as if it had been fitted to the others only.

    A head that has seen a row gets it right from its quirks, and teaches the prompt to stress those. One that has
    not can only be helped by what the row shares with its label's other rows, which holds for new texts too.
    """

    def __init__(self, features: Tensor, truth: Tensor, counts: Tensor, *, classes: int, penalty: float) -> None:
        self.features = features.clone()
        targets = one_hot(truth, classes).float()
        self.targets = targets - targets.mean(dim=0)
        self.penalties = torch.diag(penalty / counts)
        self.refit()

    def refit(self) -> None:
        """Takes up changes to `features`."""
        self.mean = self.features.mean(dim=0)
        self.centred = self.features - self.mean
        self.inverse = torch.linalg.inv(self.centred @ self.centred.T + 1 + self.penalties)  # The 1 is the bias.
        self.duals = self.inverse @ self.targets

    def scores(self, features: Tensor, places: Sequence[int | None]) -> Tensor:
        """[rows, classes]. `places` has each row's place in the table, or None if it is not there."""
        kernel = (features - self.mean) @ self.centred.T + 1
        own = torch.tensor([place or 0 for place in places], device=features.device)
        listed = torch.tensor([place is not None for place in places], device=features.device)
        # Without row i, the duals are duals - inverse[:, i] duals[i] / inverse[i, i].
        shares = listed * (kernel * self.inverse[own]).sum(dim=1) / self.inverse[own, own]
        return kernel @ self.duals - shares[:, None] * self.duals[own]


def fit_ridge(
    features: Tensor, truth: Tensor, counts: Tensor, classes: int, penalty: float, axes: Tensor
) -> tuple[Tensor, Tensor]:
    """Ridge regression on one-hot targets. Returns the weight and the bias.

    The features' products with `axes` [any, width] are further features, so weight along those costs less.
    """
    mean, targets = features.mean(dim=0), one_hot(truth, classes).float()
    centred, shares = features - mean, targets.mean(dim=0)
    stretched = centred + centred @ axes.T @ axes
    kernel = stretched @ centred.T + 1 + torch.diag(penalty / counts)  # The 1 is the bias.
    duals = torch.linalg.solve_ex(kernel, targets - shares).result
    weight = duals.T @ stretched
    return weight, shares + duals.sum(dim=0) - weight @ mean


def fit_logistic(
    features: Tensor, truth: Tensor, counts: Tensor, classes: int, inverse_penalty: float
) -> tuple[Tensor, Tensor]:
    """Minimises sum(counts * cross-entropy) + |weight|^2 / (2 C) by L-BFGS. Returns the weight and the bias."""
    mean = features.mean(dim=0)
    centred = features - mean  # The same optimum, reached in far fewer iterations.
    weight = torch.zeros(classes, features.shape[1], requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=100, history_size=10, tolerance_grad=1e-5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        errors = cross_entropy(linear(centred, weight, bias), truth, reduction="none")
        loss = (errors @ counts + weight.square().sum() / (2 * inverse_penalty)) / counts.sum()
        loss.backward()
        return loss

    if features.isfinite().all():
        optimiser.step(objective)
    return weight.detach(), (bias - weight @ mean).detach()
