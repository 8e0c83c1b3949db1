"""Early stopping: keeps the update that did best on the validation rows."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from qtuning.learning.composer import Composer
from qtuning.learning.device import batches_of, in_parts
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Example, Readout


class BestUpdate:
    """With no validation rows, the best update is the last one considered."""

    def __init__(self, composer: Composer, readout: Readout, validation: Sequence[Example], batch_size: int) -> None:
        self.composer = composer
        self.readout = readout
        self.validation = validation
        self.batch_size = batch_size
        self.update = 0
        self.loss = math.inf
        self.values: list[Tensor] = []

    @torch.no_grad()
    def consider(self, update: int) -> None:
        loss = mean_loss(self.readout, self.composer(), self.validation, self.batch_size) if self.validation else 0.0
        if loss <= self.loss or not self.values:
            self.update, self.loss = update, loss
            self.values = [tensor.clone() for tensor in self._trained()]

    @torch.no_grad()
    def restore(self) -> int:
        for tensor, value in zip(self._trained(), self.values, strict=True):
            tensor.copy_(value)
        return self.update

    def _trained(self) -> list[Tensor]:
        return [*self.composer.parameters(), *self.readout.parameters()]


@torch.no_grad()
def mean_loss(readout: Readout, prompt: Prompt, examples: Sequence[Example], batch_size: int) -> float:
    losses = in_parts(
        lambda batch: readout.loss(prompt, batch, training=False).item(), batches_of(examples, batch_size)
    )
    return sum(loss for _, loss in losses) / readout.terms(examples)
