"""Tensors and their description as safetensors bytes. The same values always give the same bytes."""

import json
from typing import Any

import safetensors.torch
from torch import Tensor

from qtuning.prompts.header import FORMAT, stored_values


def pack(tensors: dict[str, Tensor], values: dict[str, Any]) -> bytes:
    # safetensors writes its metadata in no fixed order, so there is only one key.
    metadata = {"qtuning": json.dumps({"format": FORMAT, **values}, sort_keys=True)}
    return safetensors.torch.save({name: t.detach().cpu().contiguous() for name, t in tensors.items()}, metadata)


def unpack(data: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    values = stored_values(data)
    # A fresh copy is aligned in memory as a computed tensor is, so that kernels round the same way.
    return {name: tensor.clone() for name, tensor in safetensors.torch.load(data).items()}, values
