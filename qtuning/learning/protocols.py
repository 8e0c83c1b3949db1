"""All that training and answering ask of a model family."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa
import torch
from torch import Tensor

from qtuning.learning.prompt import Prompt
from qtuning.records import ModelPin, Scores, TaskKind
from qtuning.settings.method import MethodSettings

Example = Any
"""One tokenised row. Only the readout that made it looks inside."""

Prepared = Any
"""A prompt made ready for prediction, such as its keys and values. Only its backbone looks inside."""

Answer = dict[str, Any]
"""`label` and `probabilities`, or `output`."""


@dataclass(frozen=True)
class Recipe:
    """The tuned values behind `auto`. Rates are Adam's."""

    steps: int
    rate: float
    """For the new prompt, in units of the backbone's `scale`."""
    prefix_rate: float
    """For the shared prefix, in the same units."""
    mlp_rate: float
    aggregation_rate: float
    gate_rate: float
    depth_rate: float
    readout_rate: float = 0.0
    prefix_gate: float = 0.0
    new_gate: float = 0.0
    """Where the gates of the prefix and of the new prompt start."""
    old_gate: float = -4.0
    """Where the gates of older prompts start."""


class Readout(Protocol):
    """How one task's rows become tokens, and the model's states a loss and answers."""

    labels: tuple[str, ...]
    """Sorted, and the order of every probability. Empty unless the task is classification."""
    warnings: tuple[str, ...]
    """What the user should know about how the training rows were read."""

    def recipe(self, rows: int, batch_size: int) -> Recipe: ...

    def encode(self, table: pa.Table) -> list[Example]:
        """One example for each row. Rows to be answered have no `label` or `target`."""

    def key(self, examples: Sequence[Example]) -> Tensor | None:
        """A vector of length 1 that like tasks have alike, for a warm start. None if the family has none."""

    def vary(self, examples: Sequence[Example]) -> Sequence[Example]:
        """The examples as one training step sees them, such as with new split points."""

    def parameters(self) -> list[Tensor]:
        """What the optimiser trains besides the prompt."""

    def calibrate(self, prompt: Prompt, examples: Sequence[Example]) -> None:
        """Fits what needs no optimiser steps, such as a head. Runs before the steps and after them."""

    def loss(self, prompt: Prompt, examples: Sequence[Example], *, training: bool) -> Tensor:
        """The negative log-likelihood, summed over the `terms` of these examples."""

    def terms(self, examples: Sequence[Example]) -> int:
        """What the loss is averaged over: rows, or target tokens."""

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Example]) -> list[Tensor]:
        """For each example [positions, choices], with a gradient: what memory retention compares."""

    def score(self, prepared: Prepared, table: pa.Table) -> Scores: ...

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The JSON values and tensors from which `Backbone.load_readout` makes this readout again."""


class Backbone(Protocol):
    """A frozen model in one attention mode. Threads may share it for answering."""

    pin: ModelPin
    attention: str
    device: torch.device
    width: int
    layers: int
    """The layers that a prompt passes through."""
    heads: int
    scale: float
    """The root mean square of the token embeddings."""

    def starting_rows(self, count: int, labels: Sequence[str]) -> Tensor:
        """[count, width] float32 token embeddings to start a prompt from, drawn with torch's generator."""

    def new_readout(self, kind: TaskKind, train: pa.Table, settings: MethodSettings) -> Readout: ...

    def load_readout(self, values: dict[str, Any], tensors: dict[str, Tensor]) -> Readout: ...

    def training(self) -> AbstractContextManager[Any]:
        """Entered around each forward pass that needs a gradient: autocast, choice of kernels."""

    def prepare(self, prompt: Prompt) -> Prepared: ...

    def answer(self, rows: Sequence[tuple[Any, Prepared, Example]]) -> list[Answer]:
        """Answers in order, any number of rows, each with its own readout and prompt."""
