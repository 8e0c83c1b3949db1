"""Memory retention: the previous task's whole prompt is distilled into the shared prefix."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qtuning.prompts.prompt import Prompt

PERIOD = 8
"""Retention needs forward passes of its own, so it runs once in this many updates, with this many times its weight."""
CACHED_NUMBERS = 2**25
"""128 MB. A generative model has a whole vocabulary for each target token, so the teacher's cache needs a limit."""

LogProbabilities = Callable[[Prompt, Sequence[Any]], list[Tensor]]
"""From a prompt and examples to each example's log-probabilities [positions, choices]."""


class Retention:
    """KL(prefix || previous prompt) on the current task's examples."""

    def __init__(self, outputs: LogProbabilities, previous: Prompt, examples: Sequence[Any], weight: float) -> None:
        self.outputs = outputs
        self.previous = previous
        self.examples = examples
        self.weight = weight * PERIOD
        self.cache: dict[int, Tensor] = {}
        self.room = CACHED_NUMBERS

    def divergence(self, prefix: Prompt, indices: Sequence[int]) -> Tensor:
        """The sum over these examples, each averaged over its positions."""
        teacher = self._teacher(indices)
        student = self.outputs(prefix, [self.examples[index] for index in indices])
        terms = [(new.exp() * (new - old)).sum(dim=-1).mean() for new, old in zip(student, teacher, strict=True)]
        return torch.stack(terms).sum()

    @torch.no_grad()
    def _teacher(self, indices: Sequence[int]) -> list[Tensor]:
        """The previous prompt is frozen, so its outputs are cached while there is room."""
        missing = [index for index in indices if index not in self.cache]
        outputs = self.outputs(self.previous, [self.examples[index] for index in missing]) if missing else []
        fresh = {index: output.clone() for index, output in zip(missing, outputs, strict=True)}
        for index, output in fresh.items():
            if output.numel() <= self.room:
                self.cache[index] = output
                self.room -= output.numel()
        return [fresh[index] if index in fresh else self.cache[index] for index in indices]
