"""Selective prediction: how many texts can be answered at a given precision, the most confident first."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qtuning.records import Coverage

PRECISIONS = (0.9, 0.95, 0.99)
Z = 1.645
"""Each Wilson bound on a precision holds with a probability of about 95%."""


class Curve(NamedTuple):
    """For each distinct confidence, from the highest down, the answers that have at least that much."""

    confidence: np.ndarray
    answers: np.ndarray
    precision: np.ndarray

    @classmethod
    def of(cls, confidences: Sequence[float], right: Sequence[bool]) -> "Curve":
        levels, places = np.unique(-np.asarray(confidences), return_inverse=True)
        count = np.bincount(places).cumsum()
        return cls(-levels, count, np.bincount(places, right).cumsum() / count)

    def last_reaching(self, target: float, z: float = 0.0) -> int | None:
        """The last place at which the precision reaches the target: its lower bound if `z` < 0, its upper if > 0."""
        share, count = self.precision, self.answers
        margin = z * np.sqrt(share * (1 - share) / count + (z / count / 2) ** 2)
        reaching = np.flatnonzero((share + z**2 / count / 2 + margin) / (1 + z**2 / count) >= target - 1e-9)
        return int(reaching[-1]) if len(reaching) else None


def coverage(confidences: Sequence[float], right: Sequence[bool]) -> tuple[Coverage, ...]:
    curve = Curve.of(confidences, right)

    def share(target: float, z: float) -> float:
        place = curve.last_reaching(target, z)
        return 0.0 if place is None else round(float(curve.answers[place]) / len(right), 4)

    return tuple(Coverage(precision=p, share=share(p, 0), low=share(p, -Z), high=share(p, Z)) for p in PRECISIONS)


def rows_needed(precision: float) -> int:
    """The fewest answers whose lower bound can reach this precision. They must all be right."""
    return math.ceil(Z**2 * precision / (1 - precision))


def confidence_threshold(confidences: Sequence[float], right: Sequence[bool], precision: float) -> float | None:
    """The lowest confidence from which the lower bound on the precision reaches the target, if there is one."""
    curve = Curve.of(confidences, right)
    if (place := curve.last_reaching(precision, -Z)) is None:
        return None
    return float(curve.confidence[place]) - 1e-6  # Another engine may round the same answer's confidence down.
