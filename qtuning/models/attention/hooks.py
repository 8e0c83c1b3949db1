"""Two ways into a stock transformers model: its attention, and the states that enter each layer.

A forward pass hands its `plan` down as a keyword, so the model holds no state and threads can share it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from torch import Tensor, nn
from transformers import AttentionInterface

ATTENTION = "qtuning"
"""The `attn_implementation` to load a model with."""


class Plan(Protocol):
    def enter(self, layer: int, states: Tensor) -> Tensor:
        """The states that the layer gets in place of `states`."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """From [batch, heads, n, head width] each to [batch, n, heads, head width]."""


def install(layers: Sequence[nn.Module]) -> None:
    """Makes each layer of a model that was loaded with `ATTENTION` follow the pass's plan."""
    for index, layer in enumerate(layers):
        layer.register_forward_pre_hook(partial(_enter, index), with_kwargs=True)


def _enter(index: int, _layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    return (kwargs["plan"].enter(index, args[0]), *args[1:]), {**kwargs, "plan_layer": index}


def _attend(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: None, **kwargs: Any
) -> tuple[Tensor, None]:
    scaling = kwargs.get("scaling") or query.shape[-1] ** -0.5
    return kwargs["plan"].attend(kwargs["plan_layer"], query, key, value, scaling), None


AttentionInterface.register(ATTENTION, _attend)
