"""All that training and answering ask of a model and of a readout."""

from collections.abc import Sequence
from typing import Any, Protocol

import pyarrow as pa
import torch
from torch import Tensor

from qtuning.learning.prompt import Prompt
from qtuning.records import Answer, ModelPin, Scores

Example = Any
"""One tokenised row. Only the readout that made it looks inside."""

Prepared = Any
"""A prompt made ready for prediction, such as its keys and values. Only its backbone looks inside."""


class Readout(Protocol):
    """How one task's rows become tokens, and the model's states a loss and answers.

    A readout that inherits from this gets the defaults, which suit one with nothing of its own to fit.
    """

    labels: tuple[str, ...] = ()
    """Sorted, and the order of every probability. Empty unless the task has labels."""
    warnings: tuple[str, ...] = ()
    """What the user should know about how the training rows were read."""

    def encode(self, table: pa.Table) -> list[Example]:
        """One example for each row. Rows to be answered have no `label` or `target`."""

    def tokens(self, example: Example) -> int:
        """How many of its input the model reads."""

    def key(self, examples: Sequence[Example]) -> Tensor | None:
        """A vector of length 1 that like tasks have alike, for a warm start. None if the family has none."""
        return None

    def vary(self, examples: Sequence[Example]) -> Sequence[Example]:
        """The examples as one update sees them, such as with new split points."""
        return examples

    def parameters(self) -> list[Tensor]:
        """What `calibrate` fits."""
        return []

    def calibrate(self, prompt: Prompt, examples: Sequence[Example]) -> None:
        """Fits what needs no optimiser, such as a head. Runs before the updates and after them."""
        return

    def finish(self, prompt: Prompt, examples: Sequence[Example], validation: Sequence[Example]) -> None:
        """Once the prompt is final: fits what tells how far to trust an answer."""
        return

    def loss(self, prompt: Prompt, examples: Sequence[Example], *, training: bool) -> Tensor:
        """The negative log-likelihood, summed over the `terms` of these examples."""

    def trial_rows(self, examples: Sequence[Example]) -> Sequence[Example] | None:
        """The rows that `choices` needs all at once, if it fits a head to them. None where any rows will do."""
        return None

    def choices(self, prompt: Prompt, examples: Sequence[Example]) -> tuple[Tensor, Tensor, list[int]]:
        """Logits [decisions, options], the right option of each, and how many decisions each example has."""
        raise NotImplementedError

    def terms(self, examples: Sequence[Example]) -> int:
        """What the loss is averaged over: rows, or target tokens."""
        return len(examples)

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Example]) -> list[Tensor]:
        """For each example [positions, choices], with a gradient: what memory retention compares."""

    def embed(self, prepared: Prepared, examples: Sequence[Example]) -> Tensor | None:
        """[examples, any]: what its head reads. None if it has no head."""
        return None

    def score(self, prepared: Prepared, table: pa.Table) -> Scores: ...

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The JSON values and tensors from which `load_readout` makes this readout again."""


class Backbone(Protocol):
    """A frozen model in one attention mode. Threads may share it for answering."""

    pin: ModelPin
    attention: str
    device: torch.device
    width: int
    layers: int
    """The layers that a prompt passes through."""
    heads: int
    embeddings: Tensor
    """[vocabulary, width]"""

    def prepare(self, prompt: Prompt) -> Prepared: ...

    def answer(self, rows: Sequence[tuple[Any, Prepared, Example]]) -> list[Answer]:
        """Answers in order, any number of rows, each with its own readout and prompt."""


def no_prompt(backbone: Backbone) -> Prompt:
    return Prompt(torch.empty(0, backbone.width, device=backbone.device))
