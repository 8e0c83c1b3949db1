"""Runs a frozen model's linear layers through oneDNN on an AMD processor with AVX-512.

torch's default, MKL, is about a third slower than oneDNN there, and a tenth faster on Intel. Both compute in float32.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

FEWEST_ROWS = 8


def use_onednn(model: nn.Module) -> None:
    """Changes the model's linear layers in place, where that is faster. The weights are not copied."""
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512" and _is_amd():
        for layer in model.modules():
            if type(layer) is nn.Linear and layer.weight.is_cpu and not layer.weight.requires_grad:
                layer.__class__ = _Linear


def _is_amd() -> bool:
    return (described := Path("/proc/cpuinfo")).exists() and "AuthenticAMD" in described.read_text()


class _Linear(nn.Linear):
    def forward(self, states: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            return super().forward(states)
        if states.requires_grad:
            return _FrozenProduct.apply(states, self.weight, self.bias)
        return _product(states, self.weight, self.bias)


class _FrozenProduct(torch.autograd.Function):
    """oneDNN's operator has no gradient of its own."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return _product(states, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, context.weight.T, None), None, None


def _product(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN keeps a megabyte of code for each shape, so the rows are padded to one of eight sizes an octave."""
    rows = states.reshape(-1, states.shape[-1])
    if len(rows) < FEWEST_ROWS:
        return linear(states, weight, bias)
    missing = -len(rows) % (1 << max(len(rows).bit_length() - 4, 1))
    padded = torch.cat([rows, rows[:missing]]) if missing else rows
    product = torch.ops.mkldnn._linear_pointwise(padded, weight, bias, "none", [], "")
    return product[: len(rows)].view(*states.shape[:-1], -1)
