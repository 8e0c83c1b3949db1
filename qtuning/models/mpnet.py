"""MPNet. Its attention goes through no interface of transformers, so its layers are run here from their parts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from qtuning.models.attention.hooks import Plan
from qtuning.models.attention.packed import Distances
from qtuning.models.encoder import Encoder


class MPNet(Encoder):
    def stack(self) -> Sequence[nn.Module]:
        layers = self.model.encoder.layer
        for index, stock in enumerate(layers):
            layers[index] = _Layer(stock).eval()
        return layers

    def distances(self, longest: int) -> Distances:
        """One learned bias serves all layers."""
        return [self.model.encoder.compute_position_bias(torch.empty(1, longest, device=self.device))[0]] * self.layers


class _Layer(GradientCheckpointingLayer):
    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.stock = stock

    def forward(self, states: Tensor, *, plan: Plan, plan_layer: int) -> Tensor:
        stock, own = self.stock, self.stock.attention.attn
        shape = own.num_attention_heads, own.attention_head_size
        query, key, value = (part(states).unflatten(2, shape).transpose(1, 2) for part in (own.q, own.k, own.v))
        attended = plan.attend(plan_layer, query, key, value, shape[1] ** -0.5).flatten(2)
        states = stock.attention.LayerNorm(own.o(attended) + states)
        return stock.output(stock.intermediate(states), states)
