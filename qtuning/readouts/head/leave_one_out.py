"""A head that has not seen the row it scores: a prompt is trained against it, and `review` asks it."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from qtuning.settings.recipes import HeadRules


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


def doubted_rows(
    features: Tensor, labels: Sequence[str], rows: int, rules: HeadRules
) -> Iterator[tuple[int, str, float]]:
    """Of the first `rows`, those that the others would label otherwise: the place, that label, and by how much it is
    the more probable. The rest are the labels' own words. A label's only row has nothing to be judged by.
    """
    numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
    names, truth = list(numbers), torch.tensor([numbers[label] for label in labels])
    counts = torch.tensor([1.0] * rows + [rules.label_words_weight] * (len(labels) - rows))
    head = LeaveOneOut(features, truth, counts, classes=len(names), penalty=rules.left_out_penalty)
    shares = (rules.sharpness_for(len(names)) * head.scores(features[:rows], range(rows))).softmax(dim=1)
    best, alone = shares.max(dim=1), truth.bincount()[truth[:rows]] == 1
    doubts = best.values - shares.gather(1, truth[:rows, None])[:, 0]
    for place in ((doubts > 0) & ~alone).nonzero().flatten().tolist():
        yield place, names[best.indices[place]], float(doubts[place])
