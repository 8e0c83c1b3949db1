"""Runs spans through a stock stack of transformer layers.

Each place goes in as a sequence of its own, so the linear layers, which are nearly all of the work, see no
padding. Attention alone lays the places out by row, and reads earlier blocks where they lie, without a copy.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn

from qtuning.models.attention.masks import PADDING, PROMPT, add_prompt_bias, additive_mask
from qtuning.models.attention.packed import Grid
from qtuning.models.attention.spans import Block, Context, Span, stack_ahead, stack_depth


class SpanPlan:
    """The attention of one pass. Running a layer twice, as checkpointing does, changes nothing in it."""

    def __init__(self, spans: Sequence[Span], context: Context, stack: "Stack") -> None:
        device = stack.embeddings.weight.device
        self.context = context
        self.grid = Grid([span.size for span in spans], device)
        columns = zip(*(span.places() for span in spans), strict=True)
        self.ids, self.packed_parts, self.packed_positions, reach = torch.tensor(
            [list(chain.from_iterable(column)) for column in columns], device=device
        )
        self.parts = self.grid.spread(self.packed_parts).masked_fill(~self.grid.real, PADDING)
        self.positions = self.grid.spread(self.packed_positions)
        self.depth, self.ahead = stack_depth(spans), stack_ahead(spans)
        self.keys: dict[int, Tensor] = {}
        self.values: dict[int, Tensor] = {}

        rows, size = self.parts.shape
        parts = _side_by_side([*(block.parts for block in context.past), self.parts], rows)
        self.bias = additive_mask(stack.mode, parts, parts.shape[1] - size)
        places = torch.arange(size, device=device)
        other_branch = places[:, None] - places > self.grid.spread(reach)[:, None, None]
        self.bias[..., -size:].masked_fill_(other_branch, -torch.inf)
        if stack.relative:
            positions = _side_by_side([*(block.positions for block in context.past), self.positions], rows)
            self.bias = self.bias + stack.relative(positions[:, None] - self.positions[:, :, None])
        if context.sources:
            padding = _side_by_side([block.parts for block in context.sources], rows) == PADDING
            self.source_bias = torch.where(padding, -torch.inf, 0.0)[:, None, None]

    def enter(self, layer: int, states: Tensor) -> Tensor:
        return states if self.depth is None else deepen(states, self.depth[layer, :, None])

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """With sources, self-attention and cross-attention take turns in `layer`."""
        context = self.context
        layer, cross = divmod(layer, 2) if context.sources else (layer, 0)
        blocks, bias = (context.sources, self.source_bias) if cross else (context.past, self.bias)
        keys, values = [block.keys[layer] for block in blocks], [block.values[layer] for block in blocks]
        if not cross:
            keys.append(self.by_row(key[:, :, 0]))
            values.append(self.by_row(value[:, :, 0]))
            self.keys.setdefault(layer, keys[-1])
            self.values.setdefault(layer, values[-1])
        if context.attention_bias is not None and (cross or not context.sources):
            bias = add_prompt_bias(bias, context.attention_bias[layer], self.parts)
        if self.ahead is not None:
            bias = bias + self.ahead[layer, :, :, None, None] * torch.ones_like(bias[0, 0]).triu(1)
        output = _attention(self.by_row(query[:, :, 0] * scaling), keys, values, bias)
        return self.grid.pack(output.transpose(1, 2))[:, None]

    def by_row(self, packed: Tensor) -> Tensor:
        """[places, heads, head width] to [rows, heads, longest, head width]."""
        return self.grid.spread(packed).transpose(1, 2).contiguous()

    def block(self) -> Block:
        """This pass's keys and values, for later passes to attend to."""
        return Block(list(self.keys.values()), list(self.values.values()), self.parts, self.positions)


@dataclass(frozen=True)
class Stack:
    forward: Callable[[Tensor, Tensor, SpanPlan], Tensor]
    """From embeddings [places, 1, width] and positions [places, 1] to the last states, through the stock layers."""
    embeddings: nn.Embedding
    mode: str
    relative: Callable[[Tensor], Tensor] | None = None
    """T5's bias [rows, heads, queries, keys] for the distances [rows, queries, keys]."""

    def run(self, spans: Sequence[Span], context: Context) -> tuple[Tensor, SpanPlan]:
        """The last states [places, width], span after span."""
        plan = SpanPlan(spans, context, self)
        states = self.embeddings(plan.ids)
        if prompts := [span.prompt.tokens for span in spans if span.prompt]:
            places = (plan.packed_parts == PROMPT).nonzero().flatten()
            states = states.index_copy(0, places, torch.cat(prompts).to(states.dtype))
        return self.forward(states[:, None], plan.packed_positions[:, None], plan)[:, 0], plan


def deepen(states: Tensor, offsets: Tensor) -> Tensor:
    """Adds offsets in units of each row's root mean square, which in these models grows a hundredfold with depth."""
    size = torch.linalg.vector_norm(states, dim=-1, keepdim=True, dtype=torch.float32) * states.shape[-1] ** -0.5
    return states + (offsets * size).to(states.dtype)


def _attention(query: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor], bias: Tensor) -> Tensor:
    """softmax(q k^T + bias) v over several blocks of keys. Query heads may share key heads."""
    grouped = query.unflatten(1, (keys[0].shape[1], -1))
    scores = torch.cat([torch.einsum("bhgqd,bhkd->bhgqk", grouped, key.to(query.dtype)) for key in keys], dim=-1)
    shares = (scores.flatten(1, 2) + bias).softmax(dim=-1).view_as(scores)
    parts = zip(shares.split([value.shape[2] for value in values], dim=-1), values, strict=True)
    first, *others = (torch.einsum("bhgqk,bhkd->bhgqd", share.to(value.dtype), value) for share, value in parts)
    return sum(others, first).flatten(1, 2)


def _side_by_side(tensors: Sequence[Tensor], rows: int) -> Tensor:
    return torch.cat([tensor.expand(rows, -1) for tensor in tensors], dim=1)
