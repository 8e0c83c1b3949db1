"""Memory retention: the shared prefix alone learns to act as the previous task's whole prompt did."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Example, Readout

CACHED_NUMBERS = 2**25
"""128 MB. A generative readout has a whole vocabulary for each target token, so the cache needs an end."""


class Retention:
    """KL(new || previous) on the current task's rows, through the current readout."""

    def __init__(self, readout: Readout, previous: Prompt, examples: Sequence[Example], weight: float) -> None:
        self.readout = readout
        self.previous = previous
        self.examples = examples
        self.weight = weight
        self.cache: dict[int, Tensor] = {}
        self.room = CACHED_NUMBERS

    def divergence(self, prefix: Prompt, rows: Sequence[int]) -> Tensor:
        """Summed over these of the examples, each averaged over its positions."""
        targets = self._targets(rows)
        outputs = self.readout.log_probabilities(prefix, [self.examples[row] for row in rows])
        terms = [(new.exp() * (new - old)).sum(dim=-1).mean() for new, old in zip(outputs, targets, strict=True)]
        return torch.stack(terms).sum()

    @torch.no_grad()
    def _targets(self, rows: Sequence[int]) -> list[Tensor]:
        """The previous side is frozen, so it is computed once for an example while there is room to keep it."""
        missing = [row for row in rows if row not in self.cache]
        examples = [self.examples[row] for row in missing]
        outputs = self.readout.log_probabilities(self.previous, examples) if missing else []
        fresh = {row: output.clone() for row, output in zip(missing, outputs, strict=True)}
        for row, output in fresh.items():
            if output.numel() <= self.room:
                self.cache[row] = output
                self.room -= output.numel()
        return [fresh[row] if row in fresh else self.cache[row] for row in rows]
