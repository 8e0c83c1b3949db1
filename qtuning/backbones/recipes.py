"""The steps and rates of the generative families, tuned on rows held out from training data."""

import math

from qtuning.learning.protocols import Recipe
from qtuning.records import Family

PASSES = 5
FEWEST_STEPS, MOST_STEPS = 40, 1000


def recipe(family: Family, rows: int, batch_size: int) -> Recipe:
    """The prefix's gates start open: a decoder-only model rests its spare attention on the first position."""
    rate, prefix_rate, gate_rate = (0.03, 0.02, 0.1) if family == "decoder" else (0.2, 0.1, 0.15)
    return Recipe(
        steps=min(MOST_STEPS, max(FEWEST_STEPS, math.ceil(PASSES * rows / batch_size))),
        rate=rate,
        prefix_rate=prefix_rate,
        mlp_rate=1e-3,
        aggregation_rate=0.01,
        gate_rate=gate_rate,
        depth_rate=0.05,
    )
