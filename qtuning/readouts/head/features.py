"""From an encoder's pooled states to the vector that a head reads."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qtuning.learning.device import in_parts
from qtuning.learning.protocols import Prepared
from qtuning.models.encoder import Encoder, Text


@torch.no_grad()
def pooled_states(encoder: Encoder, prompt: Prepared, texts: Sequence[Text], layers: int) -> Tensor:
    """[texts, layers, width], of the last layers and in the order of `texts`."""
    batches, states = encoder.batches([prompt] * len(texts), texts), None
    for batch, pooled in in_parts(lambda rows: encoder.pooled([prompt] * len(rows), [texts[n] for n in rows]), batches):
        found = pooled[:, -layers:]
        states = found.new_empty(len(texts), *found.shape[1:]) if states is None else states
        states[[*batch]] = found
    assert states is not None
    return states


def features_of(states: Tensor, layer_weights: Tensor, size: int) -> Tensor:
    """[texts, size], of the last layers. A single text leaves the second half of the states, which a pair brings."""
    layers = len(layer_weights)
    return (states[:, -layers:, : size // layers] * layer_weights).flatten(1)


def standardised(layer_weights: Tensor, states: Tensor, least_spread: float) -> Tensor:
    """Texts differ far less in some layers and models than in others, and one penalty must suit them all."""
    spread = states[:, -len(layer_weights) :].var(dim=0, correction=0).sum(dim=1, keepdim=True).sqrt()
    return layer_weights / spread.clamp(min=least_spread)
