"""What training and answering need of a frozen model."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from qtuning.prompts.prompt import Prompt
from qtuning.records import Answer, ModelPin

Prepared = Any
"""A prompt made ready for prediction, such as its cached keys and values. Only its backbone looks inside."""


class Backbone(Protocol):
    """A frozen model in one attention mode. Threads may share it for answering."""

    pin: ModelPin
    attention: str
    device: torch.device
    width: int
    layers: int
    """The layers that a prompt passes through."""
    heads: int
    """Attention heads in each layer."""
    embeddings: Tensor
    """[vocabulary, width]"""

    def prepare(self, prompt: Prompt) -> Prepared: ...

    def answer(self, rows: Sequence[tuple[Any, Prepared, Any]]) -> list[Answer]:
        """Answers any number of examples in order. Each comes as its readout, its prompt and itself."""


def no_prompt(backbone: Backbone) -> Prompt:
    return Prompt(torch.empty(0, backbone.width, device=backbone.device))
