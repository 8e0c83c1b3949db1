"""The tuned steps and rates of the generative families."""

import math

from qtuning.learning.protocols import Recipe
from qtuning.records import Family


def recipe(family: Family, attention: str, rows: int, batch_size: int) -> Recipe:
    steps = min(1000, max(40, math.ceil(5 * rows / batch_size)))
    return Recipe(
        steps,
        rate=0.1,
        prefix_rate=0.05,
        mlp_rate=1e-3,
        aggregation_rate=0.01,
        gate_rate=0.1,
        depth_rate=0.05,
        new_gate=0.0,
    )
