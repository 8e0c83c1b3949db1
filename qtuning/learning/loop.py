"""The training loop. Every family, method and baseline goes through it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from qtuning.errors import TrainingError
from qtuning.learning.composer import Composer
from qtuning.learning.protocols import Backbone, Example, Readout, Recipe
from qtuning.learning.retention import Retention
from qtuning.learning.sampling import Sampler, shuffled_rows
from qtuning.learning.stopping import BestStep

RETENTION_PERIOD = 8
"""Retention needs passes of its own, so it runs every so many steps, with that many times its weight."""
VALIDATIONS = 3


def fit(
    backbone: Backbone,
    composer: Composer,
    readout: Readout,
    sampler: Sampler,
    recipe: Recipe,
    *,
    batch_size: int,
    retention: Retention | None = None,
    validation: Sequence[Example] = (),
    progress: Callable[[int, int], None] | None = None,
) -> int:
    """Trains `composer` and `readout` in place. Returns the step that they are left at.

    That is the last one, unless an earlier one, step 0 included, does better on `validation`.
    """
    groups = [*composer.groups(recipe), {"params": readout.parameters(), "lr": recipe.readout_rate}]
    optimiser = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: rate_factor(step, recipe.steps))
    gradients = Gradients(backbone, composer, readout, retention)
    batches, retained = sampler.batches(batch_size), shuffled_rows(len(sampler.pool), batch_size)
    best = BestStep(composer, readout, validation, batch_size)
    checks = {recipe.steps * part // VALIDATIONS for part in range(VALIDATIONS)} if validation else {0}

    for step in range(recipe.steps + 1):
        if step in checks or step == recipe.steps:
            with torch.no_grad():
                prompt = composer()
            readout.calibrate(prompt, sampler.pool)
            best.consider(step)
        if progress:
            progress(step, recipe.steps)
        if step == recipe.steps:
            break
        batch = readout.vary(next(batches))
        loss = gradients.compute(batch, next(retained) if step % RETENTION_PERIOD == 0 else [])
        if not math.isfinite(loss):
            raise TrainingError(f"The loss became {loss} at step {step + 1}. Try again with a lower train.rate.")
        optimiser.step()
        schedule.step()
    return best.restore()


class Gradients:
    """One step's gradients. When the GPU runs out of memory, the same batch goes through in smaller parts."""

    def __init__(self, backbone: Backbone, composer: Composer, readout: Readout, retention: Retention | None) -> None:
        self.backbone = backbone
        self.composer = composer
        self.readout = readout
        self.retention = retention
        self.parts = 1

    def compute(self, batch: Sequence[Example], retained: Sequence[int]) -> float:
        """Sets every `.grad` from the task's loss on `batch` and retention on its `retained` rows."""
        while True:
            for parameter in (*self.composer.parameters(), *self.readout.parameters()):
                parameter.grad = None
            try:
                self.add_retention(retained)
                return self.add_task(batch)
            except torch.OutOfMemoryError as error:
                if self.parts >= len(batch):
                    raise TrainingError(
                        f"{self.backbone.device} has too little memory for one row. Lower train.max_tokens."
                    ) from error
            self.parts *= 2
            torch.cuda.empty_cache()

    def add_task(self, batch: Sequence[Example]) -> float:
        terms, total = self.readout.terms(batch), 0.0
        for part in self._parts(batch):
            prompt = self.composer()
            with self.backbone.training():
                loss = self.readout.loss(prompt, part, training=True) / terms
            loss.backward()
            total += loss.item()
        return total

    def add_retention(self, rows: Sequence[int]) -> None:
        if self.retention is None:
            return
        for part in self._parts(rows):
            with self.backbone.training():
                divergence = self.retention.divergence(self.composer.prefix_alone(), part)
            weight = self.retention.weight * RETENTION_PERIOD / len(rows)
            (weight * divergence).backward(inputs=[self.composer.prefix])

    def _parts(self, rows: Sequence[Any]) -> list[Sequence[Any]]:
        return [rows[first :: self.parts] for first in range(min(self.parts, len(rows)))]


def rate_factor(step: int, steps: int) -> float:
    """Full rate for the first half, then down in a line, so that the last steps settle."""
    return min(1.0, 2 * (steps - step) / max(steps, 1))
