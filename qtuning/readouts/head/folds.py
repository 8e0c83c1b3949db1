"""Heads that have each seen all rows but a few. A row is scored by the one that has not seen it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear

from qtuning.readouts.head.discriminant import Rows, fit_discriminant
from qtuning.settings.recipes import DiscriminantRules


class Folds:
    """It does for many labels what `LeaveOneOut` does for few, at a cost that is linear in them."""

    def __init__(self, rows: Rows, rules: DiscriminantRules, device: torch.device | str = "cpu") -> None:
        self.rows, self.rules, self.device = rows._replace(features=rows.features.clone()), rules, device
        self.folds = torch.empty_like(rows.truth)
        self.folds[rows.truth.argsort(stable=True)] = torch.arange(len(rows.truth)) % rules.folds
        self.unseen = rows.truth.bincount()[rows.truth] > 1
        """A label's only row is in every head."""
        self.newer: dict[int, Tensor] = {}
        self._fit()

    def follow(self) -> None:
        """Takes up the features that `scores` has seen since, once they are enough to be worth the fit."""
        if len(self.newer) >= self.rules.refit_share * len(self.folds):
            self.rows.features[list(self.newer)] = torch.stack(list(self.newer.values())).cpu()
            self.newer.clear()
            self._fit()

    def scores(self, features: Tensor, places: Sequence[int | None]) -> Tensor:
        """[rows, labels]. `places` has each row's place among the rows, or None if it is not there."""
        self.newer |= {place: row for place, row in zip(places, features.detach(), strict=True) if place is not None}
        return self._scores(features, self.folds[[place or 0 for place in places]])

    def unseen_scores(self, most: int) -> tuple[Tensor, Tensor]:
        """The scores and the true labels of the first rows that a head has not seen."""
        rows = self.unseen.nonzero().flatten()[:most]
        return self._scores(self.rows.features[rows].to(self.device), self.folds[rows]).cpu(), self.rows.truth[rows]

    def _scores(self, features: Tensor, folds: Tensor) -> Tensor:
        parts = [linear(features[folds == fold], *head) for fold, head in enumerate(self.heads)]
        return torch.cat(parts)[folds.argsort(stable=True).argsort()]

    def _fit(self) -> None:
        kept = (self.rows.only((self.folds != fold) | ~self.unseen) for fold in range(self.rules.folds))
        self.heads = [[part.to(self.device) for part in fit_discriminant(rows, self.rules)] for rows in kept]
