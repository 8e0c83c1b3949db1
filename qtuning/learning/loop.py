"""The training loop. Every family, method and baseline goes through it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from qtuning.errors import TrainingError
from qtuning.learning.best_update import BestUpdate
from qtuning.learning.composer import Composer
from qtuning.learning.protocols import Backbone, Example, Readout
from qtuning.learning.retention import Retention
from qtuning.learning.sampler import Sampler, shuffled_rows
from qtuning.settings.recipes import Descent, Rates, Recipe


def fit(
    backbone: Backbone,
    composer: Composer,
    readout: Readout,
    sampler: Sampler,
    recipe: Recipe,
    *,
    rates: Rates,
    descent: Descent,
    updates: int,
    batch_size: int,
    retention: Retention | None = None,
    validation: Sequence[Example] = (),
    progress: Callable[[int, int], None] | None = None,
) -> int:
    """Trains `composer` and `readout` in place. Returns the update that they are left at.

    That is the last one, unless an earlier one, update 0 included, does better on `validation`.
    """
    optimiser = torch.optim.Adam(composer.groups(rates), betas=(descent.momentum, 0.999), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, partial(rate_factor, updates, recipe.falling_share))
    gradients = Gradients(backbone, composer, readout, retention)
    batches, retained = sampler.batches(batch_size), shuffled_rows(len(sampler.pool), batch_size)
    best = BestUpdate(composer, readout, validation, batch_size)
    checks = {updates * part // recipe.validations for part in range(recipe.validations)} if validation else {0}

    for update in range(updates + 1):
        if update in checks or update == updates:
            with torch.no_grad():
                prompt = composer()
            readout.calibrate(prompt, sampler.pool)
            best.consider(update)
        if progress:
            progress(update, updates)
        if update == updates:
            break
        batch = readout.vary(next(batches))
        loss = gradients.compute(batch, next(retained) if update % recipe.retention_period == 0 else [])
        if not math.isfinite(loss):
            raise TrainingError(f"The loss became {loss} at update {update + 1}. Try again with a lower train.rate.")
        if descent.unit_gradients:
            for kind in composer.kinds().values():
                scale_to_unit([parameter.grad for parameter in kind if parameter.grad is not None])
        optimiser.step()
        schedule.step()
    return best.restore()


class Gradients:
    """One update's gradients. When the GPU runs out of memory, the same batch goes through in smaller parts."""

    def __init__(self, backbone: Backbone, composer: Composer, readout: Readout, retention: Retention | None) -> None:
        self.backbone = backbone
        self.composer = composer
        self.readout = readout
        self.retention = retention
        self.parts = 1

    def compute(self, batch: Sequence[Example], retained: Sequence[int]) -> float:
        """Sets every `.grad` from the task's loss on `batch` and retention on its `retained` rows."""
        while True:
            self.composer.zero_grad()
            try:
                self.add_retention(retained)
                return self.add_task(batch)
            except torch.OutOfMemoryError:
                if self.parts >= len(batch):
                    raise
            self.parts *= 2
            torch.cuda.empty_cache()

    def add_task(self, batch: Sequence[Example]) -> float:
        terms, total = self.readout.terms(batch), 0.0
        for part in self._parts(batch):
            prompt = self.composer()
            with training_precision(self.backbone.device):
                loss = self.readout.loss(prompt, part, training=True) / terms
            loss.backward()
            total += loss.item()
        return total

    def add_retention(self, rows: Sequence[int]) -> None:
        if self.retention is None:
            return
        for part in self._parts(rows):
            with training_precision(self.backbone.device):
                divergence = self.retention.divergence(self.composer.prefix_alone(), part)
            weight = self.retention.weight / len(rows)
            (weight * divergence).backward(inputs=[self.composer.prefix])

    def _parts(self, rows: Sequence[Any]) -> list[Sequence[Any]]:
        return [rows[first :: self.parts] for first in range(min(self.parts, len(rows)))]


def scale_to_unit(gradients: Sequence[Tensor]) -> None:
    length = torch.nn.utils.get_total_norm(gradients) + 1e-12
    for gradient in gradients:
        gradient.div_(length)


def rate_factor(updates: int, falling_share: float, update: int) -> float:
    """The full rate, and then down in a line."""
    return min(1.0, (updates - update) / (falling_share * max(updates, 1)))


@contextmanager
def training_precision(device: torch.device) -> Iterator[None]:
    """On a GPU: bf16 if the hardware has it, and the attention kernel whose gradient is the same every time."""
    if device.type != "cuda":
        yield
        return
    bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast("cuda", dtype=torch.bfloat16 if bf16 else None, enabled=bf16), sdpa_kernel(SDPBackend.MATH):
        yield
