"""Several labels a row: a ridge regression for each, all from one solve, which also scores each row as if unseen."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.readouts.head.calibration import best_threshold, fit_sigmoid
from qtuning.settings.recipes import TagRules


class TagRidge:
    """`truth` is [rows, labels] of 0 and 1. `words` has the features of each label's own words, or no rows."""

    def __init__(self, features: Tensor, truth: Tensor, words: Tensor, rules: TagRules) -> None:
        self.features, self.truth, self.rules = features.clone(), truth, rules
        self.words = words - words.mean(dim=0)
        self.axes = rules.label_axes_length * normalize(self.words, dim=1)
        self.shares = truth.mean(dim=0)
        named = torch.eye(len(words), truth.shape[1], device=truth.device)
        self.targets = torch.cat([truth - self.shares, named - named.mean(dim=0)])
        self.constant = (torch.arange(len(self.targets), device=truth.device) < len(truth)).float()
        """The feature that carries the bias. Without it centred rows add up to nothing, and give each other away."""
        self.newer: dict[int, Tensor] = {}
        self._solve()
        # Ridge shrinks a rare label's scores the most. Part of that is given back, so that one threshold suits all.
        found, rows = (self._left_out() * truth).sum(dim=0), truth.sum(dim=0)
        typical = (found + rules.usual_score * rules.usual_rows) / (rows + rules.usual_rows)
        self.scales = typical.clamp(min=0.05).rsqrt()
        self.slope, self.shift = fit_sigmoid(self._left_out() * self.scales, truth)

    def head(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias that give logits."""
        scales, weight = self.slope * self.scales, self.duals.T @ self.stretched
        return scales[:, None] * weight, scales * (
            self.shares + self.constant @ self.duals - weight @ self.mean
        ) + self.shift

    def unseen_logits(self) -> Tensor:
        return self.slope * self.scales * self._left_out() + self.shift

    def threshold(self) -> float:
        """The probability from which a label is given: the one with the best micro-F1."""
        return best_threshold(self.unseen_logits().sigmoid(), self.truth)

    def follow(self) -> None:
        """Takes up the features that `scores` has seen since."""
        if self.newer:
            self.features[list(self.newer)] = torch.stack(list(self.newer.values()))
            self.newer.clear()
            self._solve()

    def scores(self, features: Tensor, places: Sequence[int | None]) -> Tensor:
        """Logits, each from the other rows only. `places` has each row's place, or None if it is not among them."""
        self.newer |= {place: row for place, row in zip(places, features.detach(), strict=True) if place is not None}
        kernel = (features - self.mean) @ self.stretched.T + self.constant
        own = torch.tensor([place or 0 for place in places], device=features.device)
        listed = torch.tensor([place is not None for place in places], device=features.device)
        shares = listed * (kernel * self.inverse[own]).sum(dim=1) / self.inverse[own, own]
        scores = kernel @ self.duals - shares[:, None] * self.duals[own] + self.shares
        return self.slope * self.scales * scores + self.shift

    def _solve(self) -> None:
        self.mean = self.features.mean(dim=0)
        table = torch.cat([self.features - self.mean, self.words])
        self.stretched = table + table @ self.axes.T @ self.axes
        kernel = self.stretched @ table.T + self.constant.outer(self.constant)
        kernel.diagonal().add_(self.rules.penalty)
        self.inverse = torch.linalg.inv_ex(kernel).inverse
        self.duals = self.inverse @ self.targets

    def _left_out(self) -> Tensor:
        return (self.targets - self.duals / self.inverse.diagonal()[:, None])[: len(self.truth)] + self.shares


def marks(lists: Sequence[Sequence[int]], labels: int) -> Tensor:
    """[rows, labels], with a 1 for each label's number in a row's list."""
    table = torch.zeros(len(lists), labels)
    table[[row for row, own in enumerate(lists) for _ in own], [label for own in lists for label in own]] = 1
    return table


def doubted_lists(
    features: Tensor, truths: Sequence[list[str]], labels: Sequence[str], rules: TagRules
) -> Iterator[tuple[int, list[str], float]]:
    """The rows that the others would clearly label otherwise: the place, those labels, and by how much.

    `features` has the labels' own words after the rows, if any. A label's only row has nothing to be judged by.
    """
    numbers = {label: number for number, label in enumerate(labels)}
    truth = marks([[numbers[label] for label in own] for own in truths], len(labels))
    shares = TagRidge(features[: len(truths)], truth, features[len(truths) :], rules).unseen_logits().sigmoid()
    doubts = (2 * (shares - truth).abs() - 1) * (truth.sum(dim=0) > truth)
    for place in (doubts > rules.clear_doubt).any(dim=1).nonzero().flatten().tolist():
        mended = truth[place].bool() ^ (doubts[place] > 0)
        yield place, [labels[n] for n in mended.nonzero().flatten().tolist()], float(doubts[place].max())
