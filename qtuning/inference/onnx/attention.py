"""Attention in ONNX, for isolated texts behind a prompt's keys and values.

As in torch, the linear layers see only real tokens, packed as [tokens, width]. Attention alone pads them to a grid.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtuning.inference.onnx.graph import FLOAT, INT, Graph, Value
from qtuning.inference.onnx.session import SHUT
from qtuning.models.encoder import Encoder


class LayerPrompt(NamedTuple):
    """One layer's view of the prompts: one for each text, or one that all texts share."""

    keys: Any
    """[heads, texts or 1, head width, rows]"""
    values: Any
    """[heads, texts or 1, rows, head width]"""
    attention_bias: Any
    """[heads, texts or 1, 1, rows]"""


class Attention:
    def __init__(
        self, graph: Graph, encoder: Encoder, mask: Value, prompts: Mapping[int, LayerPrompt], spacing: Any = 1
    ) -> None:
        """`mask` is [texts, longest], padded on the right. `prompts` has one for each layer that this serves.

        A `spacing` of 0 puts all places at the first position.
        """
        op = graph.op
        self.graph, self.encoder, self.prompts = graph, encoder, prompts
        flat, self.longest = op("Reshape", mask, [-1]), op("Shape", mask, start=1)
        self.real = op("Reshape", op("NonZero", flat), [-1])
        """[tokens]: each one's place in the grid."""
        self.spread = op("Reshape", op("Sub", op("CumSum", flat, 0), 1), op("Shape", mask))
        """[texts, longest]: the token at each place. Padding repeats its text's last."""
        self.places = op("Mul", op("Range", 0, op("Squeeze", self.longest), 1), spacing)
        self.positions = self.pack(op("Expand", self.places, op("Shape", mask)))
        self.padding = op("Unsqueeze", op("Mul", op("Cast", op("Sub", 1, mask), to=FLOAT), SHUT), [0, 2])
        some = prompts[min(prompts)].attention_bias
        outer, rows = op("Shape", some, end=2), op("Shape", some, start=3)
        self.by_prompt = [op("Concat", outer, [-1], last, axis=0) for last in ([encoder.width // encoder.heads], rows)]
        self.by_text = op("Concat", [encoder.heads], op("Shape", mask), [-1], axis=0)
        self.sizes = op("Concat", rows, self.longest, axis=0)
        far = 2 + max(128, getattr(encoder.model.config, "sliding_window", 0))
        distances = encoder.distances(far + 1)
        biases = {id(table): self._bias(table, far) for table in {id(table): table for table in distances}.values()}
        self.biases = [biases[id(table)] for table in distances]
        self.seen: dict[int, tuple[Value, Value]] = {}
        """Each layer's keys and values, [heads, texts, longest, head width]."""

    @cached_property
    def zero_points(self) -> Value:
        """[tokens]: the middle of the range of uint8, for quantising each token."""
        return self.graph.op("Expand", np.uint8(128), self.graph.op("Shape", self.real))

    def pack(self, grid: Value) -> Value:
        """[texts, longest] to [tokens]."""
        return self.graph.op("Gather", self.graph.op("Reshape", grid, [-1]), self.real)

    def __call__(self, layer: int, projected: Value, turns: Tensor | None = None) -> Value:
        """From scaled queries, keys and values [tokens, 3 * width] to [tokens, width]. `turns` are rotary speeds."""
        op, ops, prompt = self.graph.op, self.graph.ops, self.prompts[layer]
        heads, width = self.encoder.heads, self.encoder.width
        grid = op("Reshape", op("Gather", projected, self.spread), [0, 0, 3 * heads, width // heads])
        query, key, value = ops(3, "Split", op("Transpose", grid, perm=[2, 0, 1, 3]), axis=0, num_outputs=3)
        if turns is not None:
            query, key = (self._rotated(part, turns) for part in (query, key))
        self.seen[layer] = key, value
        # Texts that share a prompt meet it in one product.
        on_prompt = op("Add", op("MatMul", op("Reshape", query, self.by_prompt[0]), prompt.keys), prompt.attention_bias)
        on_text = op("Add", op("MatMul", query, op("Transpose", key, perm=[0, 1, 3, 2])), self.biases[layer])
        scores = op("Concat", op("Reshape", on_prompt, self.by_text), on_text, axis=3)
        of_prompt, of_text = ops(2, "Split", op("Softmax", scores, axis=3), self.sizes, axis=3)
        from_prompt = op("MatMul", op("Reshape", of_prompt, self.by_prompt[1]), prompt.values)
        read = op("Add", op("Reshape", from_prompt, self.by_text), op("MatMul", of_text, value))
        return op("Gather", op("Reshape", op("Transpose", read, perm=[1, 2, 0, 3]), [-1, width]), self.real)

    def _bias(self, table: Tensor | None, far: int) -> Value:
        """The padding mask plus the model's relative position bias, which is constant from a distance of `far` on."""
        if table is None:
            return self.padding
        op, by_distance = self.graph.op, torch.cat([table[:, 1:, 0].flip(1), table[:, 0]], dim=1).clamp(min=SHUT)
        apart = op("Cast", op("Sub", self.places, op("Unsqueeze", self.places, [1])), to=FLOAT)
        index = op("Add", op("Cast", op("Clip", apart, -float(far), float(far)), to=INT), far)
        return op("Add", self.padding, op("Gather", by_distance[:, None], index, axis=2))

    def _rotated(self, part: Value, turns: Tensor) -> Value:
        op = self.graph.op
        angles = op("Mul", op("Unsqueeze", op("Cast", self.places, to=FLOAT), [1]), turns.repeat(2))
        first, second = self.graph.ops(2, "Split", part, axis=3, num_outputs=2)
        turned = op("Concat", op("Neg", second), first, axis=3)
        return op("Add", op("Mul", part, op("Cos", angles)), op("Mul", turned, op("Sin", angles)))
