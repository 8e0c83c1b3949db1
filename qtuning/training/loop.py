"""The optimisation loop, which every model family and every setting shares."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor

from qtuning.errors import TrainingError
from qtuning.models.device import batches_of, in_parts, training_precision
from qtuning.prompts.composer import Composer
from qtuning.prompts.prompt import Prompt
from qtuning.prompts.retention import PERIOD, Retention
from qtuning.readouts.protocols import Example, Learner, Loss
from qtuning.training.hyperparameters import Hyperparameters
from qtuning.training.sampler import Sampler, shuffled_batches

CHECKS = 3
"""Early stopping looks at the initial prompt and at this many evenly spaced later ones. Each costs a head's fit."""

Progress = Callable[[int, int], None]
"""Is told the updates done and the updates planned."""


def optimise(
    composer: Composer,
    learner: Learner,
    sampler: Sampler,
    tuned: Hyperparameters,
    *,
    updates: int,
    batch_size: int,
    retention: Retention | None = None,
    validation: Sequence[Example] = (),
    progress: Progress | None = None,
) -> int:
    """Trains `composer` in place with Adam, and returns the update at which it is left.

    That is the last one, unless an earlier one, update 0 included, has a lower loss on `validation`.
    """
    groups = composer.parameter_groups()
    rated = [{"params": parameters, "lr": getattr(tuned.rates, name)} for name, parameters in groups.items()]
    optimiser = torch.optim.Adam(rated, betas=(tuned.momentum, 0.999), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, partial(rate_factor, updates))
    batches, retained = sampler.batches(batch_size), shuffled_batches(len(sampler.sample), batch_size)
    gradients, best = Gradients(composer, retention), EarlyStopping(composer)
    checks = {updates * part // CHECKS for part in range(CHECKS + 1)} if validation else set()

    for update in range(updates + 1):
        if update in checks:
            prompt = composer.frozen()
            best.consider(update, mean_loss(learner.fit(prompt, sampler.sample), prompt, validation, batch_size))
        if progress:
            progress(update, updates)
        if update == updates:
            break
        if update == 0 or update in checks:
            objective = learner.objective(composer.frozen(), sampler.sample)
        batch = objective.augment(next(batches))
        loss = gradients.compute(objective, batch, next(retained) if update % PERIOD == 0 else [])
        if not math.isfinite(loss):
            raise TrainingError(f"The loss became {loss} at update {update + 1}. Try again with a lower train.rate.")
        if tuned.normalise_gradients:
            for parameters in groups.values():
                _normalise([parameter.grad for parameter in parameters if parameter.grad is not None])
        optimiser.step()
        schedule.step()
    return best.restore() if checks else updates


def rate_factor(updates: int, update: int) -> float:
    """The learning rates are constant for half of the updates, and then decay linearly to zero."""
    return min(1.0, 2 * (updates - update) / max(updates, 1))


@torch.no_grad()
def mean_loss(source: Loss, prompt: Prompt, examples: Sequence[Example], batch_size: int) -> float:
    losses = in_parts(lambda batch: source.loss(prompt, batch).item(), batches_of(examples, batch_size))
    return sum(loss for _, loss in losses) / source.terms(examples)


class EarlyStopping:
    """Keeps the parameters with the lowest validation loss, and the later ones in a tie."""

    def __init__(self, composer: Composer) -> None:
        self.composer = composer
        self.update, self.loss = 0, math.inf
        self.parameters: dict[str, Any] = {}

    def consider(self, update: int, loss: float) -> None:
        if loss <= self.loss or not self.parameters:
            self.update, self.loss, self.parameters = update, loss, deepcopy(self.composer.state_dict())

    def restore(self) -> int:
        self.composer.load_state_dict(self.parameters)
        return self.update


class Gradients:
    """One update's gradients. When the GPU runs out of memory, they are accumulated over smaller parts of the batch."""

    def __init__(self, composer: Composer, retention: Retention | None) -> None:
        self.composer = composer
        self.retention = retention
        self.parts = 1

    def compute(self, objective: Loss, batch: Sequence[Example], retained: Sequence[int]) -> float:
        """Sets every `.grad`, from the loss on `batch` and from retention on its examples with these indices."""
        while True:
            self.composer.zero_grad()
            try:
                self.add_retention(retained)
                return self.add_task(objective, batch)
            except torch.OutOfMemoryError:
                if self.parts >= len(batch):
                    raise
            self.parts *= 2
            torch.cuda.empty_cache()

    def add_task(self, objective: Loss, batch: Sequence[Example]) -> float:
        terms, total = objective.terms(batch), 0.0
        for part in self._split(batch):
            prompt = self.composer()
            with training_precision(self.composer.prefix.device):
                loss = objective.loss(prompt, part) / terms
            loss.backward()
            total += loss.item()
        return total

    def add_retention(self, indices: Sequence[int]) -> None:
        if self.retention is None:
            return
        for part in self._split(indices):
            with training_precision(self.composer.prefix.device):
                divergence = self.retention.divergence(self.composer.prefix_alone(), part)
            (self.retention.weight / len(indices) * divergence).backward(inputs=[self.composer.prefix])

    def _split(self, items: Sequence[Any]) -> list[Sequence[Any]]:
        return [items[first :: self.parts] for first in range(min(self.parts, len(items)))]


def _normalise(gradients: Sequence[Tensor]) -> None:
    length = torch.nn.utils.get_total_norm(gradients) + 1e-12
    for gradient in gradients:
        gradient.div_(length)
