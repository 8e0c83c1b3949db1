"""Permutation tests for whether fresh rows come from the same distribution as known ones."""

from collections.abc import Sequence

import numpy as np

from qtuning.metrics.novelty import Novelty

LEVELS = {"texts": 0.025, "label_shares": 0.01, "confidence": 0.005, "unsure_share": 0.005}
"""The p-value up to which each test finds drift. They add up to under 5%, which so bounds the false alarms."""
PERMUTATIONS = 1999
TAIL_POWER = 8
"""Ranks are raised to this power, so that a minority of very novel texts outweighs a slight shift of all."""


def p_of_novel_texts(known: np.ndarray, fresh: np.ndarray) -> float:
    """From embeddings [texts, width]. It is small if too many fresh texts are more novel than the known ones are."""
    novelty = Novelty(known)
    ranks = _ranks(np.concatenate([novelty.leave_one_out, novelty(fresh)]))
    return _p_value(_groupings(len(known), len(fresh)) @ ranks**TAIL_POWER)


def p_of_higher(known: Sequence[float], fresh: Sequence[float]) -> float:
    """A one-sided rank test. It is small if the fresh values tend to be higher."""
    return _p_value(_groupings(len(known), len(fresh)) @ _ranks(np.array([*known, *fresh])))


def p_of_label_shares(known: Sequence[Sequence[str]], fresh: Sequence[Sequence[str]]) -> float:
    """From each row's labels, by Pearson's chi-squared statistic."""
    rows = [{*labels} or {""} for labels in (*known, *fresh)]
    columns = {label: place for place, label in enumerate(sorted(set().union(*rows)))}
    given = np.zeros((len(rows), len(columns)))
    for row, labels in enumerate(rows):
        given[row, [columns[label] for label in labels]] = 1
    expected = len(fresh) * given.mean(axis=0)
    return _p_value((np.square(_groupings(len(known), len(fresh)) @ given - expected) / expected).sum(axis=1))


def _groupings(known: int, fresh: int) -> np.ndarray:
    """[1 + PERMUTATIONS, rows], with 1 for a row that counts as fresh. The first is the true grouping."""
    true = np.repeat([0.0, 1.0], [known, fresh])
    return np.vstack([true, np.random.default_rng(0).permuted(np.tile(true, (PERMUTATIONS, 1)), axis=1)])


def _p_value(statistics: np.ndarray) -> float:
    return float(np.mean(statistics >= statistics[0] - 1e-9))


def _ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1. Equal values share the mean of their ranks."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")) / (2 * len(values))
