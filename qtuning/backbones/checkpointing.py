"""Gradient checkpointing for a frozen model. transformers' own acts only in training mode, which adds dropout."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from qtuning.backbones.devices import training_precision


def checkpoint_layers(model: nn.Module) -> None:
    """Each layer then keeps only its input, and runs again in the backward pass."""
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(_checkpointed, layer.forward)


def _checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    # A prompt's keys and values leave a layer by the side. Only the non-reentrant kind keeps their gradient.
    # The second run must choose the kernels that the first one did.
    contexts = nullcontext(), training_precision(args[0].device)
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False, context_fn=lambda: contexts)
