"""From an encoder's pooled states to the vector that a head reads."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qtuning.learning.protocols import Prepared
from qtuning.models.encoder import Encoder, Text


@torch.no_grad()
def pooled_states(encoder: Encoder, prompt: Prepared, texts: Sequence[Text]) -> Tensor:
    """[texts, layers, width], in the order of `texts`."""
    prepared = [prompt] * len(texts)
    batches = encoder.batches(prepared, texts)
    states = [encoder.pooled(prepared[: len(batch)], [texts[row] for row in batch]) for batch in batches]
    return torch.cat(states)[torch.tensor([row for batch in batches for row in batch]).argsort()]


def features_of(states: Tensor, layer_weights: Tensor, size: int) -> Tensor:
    """[texts, size], of the last layers. A single text leaves the second half of the states, which a pair brings."""
    layers = len(layer_weights)
    return (states[:, -layers:, : size // layers] * layer_weights).flatten(1)


def standardised(layer_weights: Tensor, states: Tensor, least_spread: float) -> Tensor:
    """Texts differ far less in some layers and models than in others, and one penalty must suit them all."""
    spread = states[:, -len(layer_weights) :].var(dim=0, correction=0).sum(dim=1, keepdim=True).sqrt()
    return layer_weights / spread.clamp(min=least_spread)
