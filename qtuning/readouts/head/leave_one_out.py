"""The head that a prompt is trained against."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot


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
        self.newer: dict[int, Tensor] = {}
        self._solve()

    def follow(self) -> None:
        """Takes up the features that `scores` has seen since."""
        if self.newer:
            self.features[list(self.newer)] = torch.stack(list(self.newer.values()))
            self.newer.clear()
            self._solve()

    def _solve(self) -> None:
        self.mean = self.features.mean(dim=0)
        self.centred = self.features - self.mean
        self.inverse = torch.linalg.inv(self.centred @ self.centred.T + 1 + self.penalties)  # The 1 is the bias.
        self.duals = self.inverse @ self.targets

    def scores(self, features: Tensor, places: Sequence[int | None]) -> Tensor:
        """[rows, classes]. `places` has each row's place in the table, or None if it is not there."""
        self.newer |= {place: row for place, row in zip(places, features.detach(), strict=True) if place is not None}
        kernel = (features - self.mean) @ self.centred.T + 1
        own = torch.tensor([place or 0 for place in places], device=features.device)
        listed = torch.tensor([place is not None for place in places], device=features.device)
        # Without row i, the duals are duals - inverse[:, i] duals[i] / inverse[i, i].
        shares = listed * (kernel * self.inverse[own]).sum(dim=1) / self.inverse[own, own]
        return kernel @ self.duals - shares[:, None] * self.duals[own]
