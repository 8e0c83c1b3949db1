"""An encoder's layers in ONNX, from the weights of the loaded model. `support.ARCHITECTURES` names those it covers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtuning.inference.onnx.attention import Attention
from qtuning.inference.onnx.graph import Graph, Value
from qtuning.inference.onnx.support import ACTIVATIONS, activation_of
from qtuning.models.encoder import Encoder

_FEED = "intermediate.dense output.dense output.LayerNorm"
_BERT = "attention.self.query attention.self.key attention.self.value attention.output.dense attention.output.LayerNorm"
_MPNET = "attention.attn.q attention.attn.k attention.attn.v attention.attn.o attention.LayerNorm"
_PARTS = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), f"{_BERT} {_FEED}".split()),
    "mpnet": [f"stock.{name}" for name in f"{_MPNET} {_FEED}".split()],
    "distilbert": [
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ],
}
"""Of a layer that normalises after each sum: query, key, value, output, norm, up, down, norm."""
_POOLED: dict[str, Callable[[Graph, Value], Value]] = {
    "cls": lambda graph, grid: graph.op("Gather", grid, 0, axis=1),
    "lasttoken": lambda graph, grid: graph.op("Gather", grid, -1, axis=1),
    "max": lambda graph, grid: graph.op("ReduceMax", grid, [1], keepdims=0),
}


class Fork(NamedTuple):
    """Where the shared layers end, and each distinct text is copied for all rows that have it."""

    layer: int
    sources: Value
    """[tokens]: for each token of each row, its index among the distinct texts' tokens."""
    attention: Attention


@dataclass
class Layers:
    graph: Graph
    encoder: Encoder
    attention: Attention
    int8: bool = False
    enter: Callable[[int, Value], Value] = lambda _layer, states: states
    fork: Fork | None = None

    def run(self, embedded: Value, types: Value | None) -> list[Value]:
        """Each layer's output [tokens, width], from the tokens' embeddings."""
        if self.encoder.model.config.model_type in _PARTS:
            return self._normalising_after(embedded, types)
        return self._modernbert(embedded)

    def means(self, outputs: list[Value], spans: Value) -> Value:
        """[spans, layers, width]. `spans` [any, tokens] has each token's share of each, and the whole texts first.

        The last layer of those is pooled as the model was trained to be.
        """
        op, pooling = self.graph.op, self.encoder.pooling
        means = [op("MatMul", spans, states) for states in outputs]
        if pooling != "mean":
            last = _POOLED[pooling](self.graph, op("Gather", outputs[-1], self.attention.spread))
            means[-1] = op("Concat", last, op("Slice", means[-1], op("Shape", last, end=1), [2**31]), axis=0)
        return op("Concat", *(op("Unsqueeze", one, [1]) for one in means), axis=1)

    def _entering(self, layer: int, states: Value, outputs: list[Value]) -> Value:
        """At the fork, this also copies the `outputs` so far, and changes to the rows' attention."""
        if self.fork and layer == self.fork.layer:
            states, *outputs[:] = (self.graph.op("Gather", one, self.fork.sources) for one in (states, *outputs))
            self.attention = self.fork.attention
        return self.enter(layer, states)

    def _normalising_after(self, embedded: Value, types: Value | None) -> list[Value]:
        op, encoder, outputs = self.graph.op, self.encoder, list[Value]()
        tables, kind = encoder.model.embeddings, encoder.model.config.model_type
        if segments := getattr(tables, "token_type_embeddings", None):
            embedded = op("Add", embedded, op("Gather", segments.weight, types) if types else segments.weight[0])
        places = op("Gather", tables.position_embeddings.weight[encoder.first_position :], self.attention.positions)
        states = self._norm(op("Add", embedded, places), tables.LayerNorm)
        for number, layer in enumerate(encoder.blocks):
            *projections, out, first_norm, up, down, last_norm = map(layer.get_submodule, _PARTS[kind])
            weight, bias = (torch.cat([getattr(part, name) for part in projections]) for name in ("weight", "bias"))
            states = self._entering(number, states, outputs)
            read = self.attention(number, self._project(states, weight, bias))
            states = self._norm(op("Add", self._linear(read, out.weight, out.bias), states), first_norm)
            hidden = self._activate(self._linear(states, up.weight, up.bias))
            states = self._norm(op("Add", self._linear(hidden, down.weight, down.bias), states), last_norm)
            outputs.append(states)
        return outputs

    def _modernbert(self, embedded: Value) -> list[Value]:
        op, model, outputs = self.graph.op, self.encoder.model, list[Value]()
        states = self._norm(embedded, model.embeddings.norm)
        for number, (layer, kind) in enumerate(zip(model.layers, model.config.layer_types, strict=True)):
            states, own, mlp = self._entering(number, states, outputs), layer.attn, layer.mlp
            normed = self._norm(states, layer.attn_norm) if number else states
            turns = getattr(model.rotary_emb, f"{kind}_inv_freq")
            read = self.attention(number, self._project(normed, own.Wqkv.weight, own.Wqkv.bias), turns)
            states = op("Add", states, self._linear(read, own.Wo.weight, own.Wo.bias))
            both = self._linear(self._norm(states, layer.mlp_norm), mlp.Wi.weight, mlp.Wi.bias)
            hidden, gate = self.graph.ops(2, "Split", both, axis=1, num_outputs=2)
            states = op(
                "Add", states, self._linear(op("Mul", self._activate(hidden), gate), mlp.Wo.weight, mlp.Wo.bias)
            )
            outputs.append(self._norm(states, model.final_norm))
        return outputs

    def _project(self, states: Value, weight: Tensor, bias: Tensor | None) -> Value:
        """The joint query, key and value projection, with the attention scale folded into the queries' weights."""
        scales = torch.ones(len(weight), device=weight.device)
        scales[: self.encoder.width] = (self.encoder.width / self.encoder.heads) ** -0.5
        return self._linear(states, weight * scales[:, None], None if bias is None else bias * scales)

    def _linear(self, states: Value, weight: Tensor, bias: Tensor | None) -> Value:
        product = self._int8_product(states, weight) if self.int8 else self.graph.op("MatMul", states, weight.T)
        return product if bias is None else self.graph.op("Add", product, bias)

    def _int8_product(self, states: Value, weight: Tensor) -> Value:
        """Each token is rounded on a scale of its own, so that no answer depends on the other texts of its batch.

        Weights keep 7 bits: with 8, a CPU without VNNI overflows.
        """
        op, scales = self.graph.op, weight.abs().amax(dim=1).clamp(min=1e-12) / 63
        largest = op("Max", op("ReduceMax", states, [1]), op("Neg", op("ReduceMin", states, [1])), 1e-12)
        steps = op("Div", largest, 127.0)
        small = op("QuantizeLinear", states, op("Reshape", steps, [-1]), self.attention.zero_points, axis=0)
        rounded = (weight.T / scales).round().to(torch.int8)
        product = op("MatMulIntegerToFloat", small, rounded, 1.0, scales, np.uint8(128), domain="com.microsoft")
        return op("Mul", product, steps)

    def _norm(self, states: Value, norm: Any) -> Value:
        bias = torch.zeros_like(norm.weight) if norm.bias is None else norm.bias
        return self.graph.op("LayerNormalization", states, norm.weight, bias, epsilon=norm.eps)

    def _activate(self, states: Value) -> Value:
        name, attributes = ACTIVATIONS[activation_of(self.encoder.model.config.to_dict())]
        return self.graph.op(name, states, **attributes)
