"""Plans for an encoder's pass over one packed sequence, [prompt rows; the tokens of all texts].

Without padding, the linear layers, which are nearly all of the work, see only real tokens. Attention alone
spreads them over a padded [texts, longest] grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from qtuning.models.attention.masks import INPUT, PADDING, PROMPT, add_prompt_bias, additive_mask
from qtuning.prompts.prompt import Prompt

Distances = Sequence[Tensor | None]
"""For each layer, what the model adds to the scores between a text's tokens for how far apart they are, if anything:
[heads or 1, longest, longest]. A prompt's rows are at no distance from anything.
"""


@dataclass(frozen=True, eq=False)
class CachedPrompt:
    """An isolated prompt's keys, values and attention bias, which are all that an input sees of it."""

    keys: Tensor
    """[layers, heads, rows, head width]"""
    values: Tensor
    attention_bias: Tensor | None

    def __len__(self) -> int:
        return self.keys.shape[2]


class Grid:
    """Where packed tokens lie in a padded grid that has a row for each of `lengths`."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
        self.real = real.to(device)
        self.places = real.flatten().nonzero().flatten().to(device)

    def spread(self, packed: Tensor, dim: int = 0) -> Tensor:
        """Turns the tokens along `dim` into [rows, longest], with zeros for padding."""
        grid = packed.new_zeros(*packed.shape[:dim], self.real.numel(), *packed.shape[dim + 1 :])
        return grid.index_copy_(dim, self.places, packed).unflatten(dim, self.real.shape)

    def pack(self, grid: Tensor, dim: int = 0) -> Tensor:
        return grid.flatten(dim, dim + 1).index_select(dim, self.places)


class PromptPlan:
    """A prompt's rows on their own. Keeps each layer's keys and values."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self.keys: list[Tensor] = []
        self.values: list[Tensor] = []

    def enter(self, layer: int, states: Tensor) -> Tensor:
        return _deepen(self.prompt, layer, states)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        self.keys.append(key[0])
        self.values.append(value[0])
        return scaled_dot_product_attention(query, key, value, scale=scaling).transpose(1, 2)

    def cached(self) -> CachedPrompt:
        return CachedPrompt(torch.stack(self.keys), torch.stack(self.values), self.prompt.attention_bias)


class BarePlan:
    """Texts with no prompt."""

    def __init__(self, grid: Grid, distances: Distances) -> None:
        self.grid = grid
        self.distances = distances
        self.bias = torch.where(grid.real, 0.0, -torch.inf)[:, None, None]

    def enter(self, layer: int, states: Tensor) -> Tensor:
        return states

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        bias = self.bias if (distance := self.distances[layer]) is None else self.bias + distance
        query, key, value = (self.grid.spread(part[0].transpose(0, 1)).transpose(1, 2) for part in (query, key, value))
        output = scaled_dot_product_attention(query, key, value, attn_mask=bias.to(query.dtype), scale=scaling)
        return self.grid.pack(output.transpose(1, 2))[None]


class SharedPlan:
    """Isolated texts behind one prompt. In training its rows lead the sequence; in prediction they are cached.

    SDPA would need the prompt's keys copied in front of every text, and has no fast gradient for its bias. So
    the scores on the prompt are one product over all packed tokens, and only those within a text use the grid.
    """

    def __init__(self, prompt: Prompt | CachedPrompt, grid: Grid, distances: Distances) -> None:
        self.prompt = prompt
        self.distances = distances
        self.grid = grid
        self.bias = additive_mask("isolated", torch.where(grid.real, INPUT, PADDING))[:, 0]

    def enter(self, layer: int, states: Tensor) -> Tensor:
        return _deepen(self.prompt, layer, states) if isinstance(self.prompt, Prompt) else states

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        parts = (query[0] * scaling, key[0], value[0])
        if isinstance(self.prompt, CachedPrompt):
            return self._texts(layer, *parts, self.prompt.keys[layer], self.prompt.values[layer])[None]
        sizes = [len(self.prompt), len(self.grid.places)]
        (q_rows, q), (k_rows, k), (v_rows, v) = (part.split(sizes, dim=1) for part in parts)
        rows = (q_rows @ k_rows.mT).softmax(dim=2).to(value.dtype) @ v_rows
        return torch.cat([rows.transpose(0, 1), self._texts(layer, q, k, v, k_rows, v_rows)])[None]

    def _texts(self, layer: int, q: Tensor, k: Tensor, v: Tensor, k_rows: Tensor, v_rows: Tensor) -> Tensor:
        """From [heads, tokens or rows, head width] each to [tokens, heads, head width]."""
        rows, grid, bias = len(self.prompt), self.grid, self.prompt.attention_bias
        on_prompt = q @ k_rows.mT if bias is None else torch.baddbmm(bias[layer][:, None], q, k_rows.mT)
        bias = self.bias if (distance := self.distances[layer]) is None else self.bias + distance[:, None]
        on_text = grid.pack(grid.spread(q, dim=1) @ grid.spread(k, dim=1).mT + bias, dim=1)
        weights = torch.cat([on_prompt, on_text], dim=2).softmax(dim=2).to(v.dtype)
        from_text = grid.pack(grid.spread(weights[..., rows:], dim=1) @ grid.spread(v, dim=1), dim=1)
        return torch.baddbmm(from_text, weights[..., :rows], v_rows).transpose(0, 1)


class TextByTextPlan:
    """Isolated texts, each behind a cached prompt of its own. An SDPA call for each costs less than padding them."""

    def __init__(self, prompts: Sequence[CachedPrompt], lengths: list[int], distances: Distances) -> None:
        self.prompts = prompts
        self.distances = distances
        self.lengths = lengths
        self.biases = [
            None if prompt.attention_bias is None else pad(prompt.attention_bias, (0, length))[:, None, :, None]
            for prompt, length in zip(prompts, lengths, strict=True)
        ]

    def enter(self, layer: int, states: Tensor) -> Tensor:
        return states

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        texts, outputs = (part.split(self.lengths, dim=2) for part in (query, key, value)), []
        for prompt, bias, q, k, v in zip(self.prompts, self.biases, *texts, strict=True):
            keys = torch.cat([prompt.keys[layer, None], k], dim=2)
            values = torch.cat([prompt.values[layer, None], v], dim=2)
            mask = None if bias is None else bias[layer]
            if (distance := self.distances[layer]) is not None:
                within = pad(distance[None, :, : q.shape[2], : q.shape[2]], (len(prompt), 0))
                mask = within if mask is None else mask + within
            mask = None if mask is None else mask.to(q.dtype)
            outputs.append(scaled_dot_product_attention(q, keys, values, attn_mask=mask, scale=scaling).transpose(1, 2))
        return torch.cat(outputs, dim=1)


class JointPlan:
    """The prompt's rows see the text, so each text brings its own copy of them."""

    def __init__(self, prompts: Sequence[Prompt], grid: Grid, distances: Distances) -> None:
        self.distances = distances
        rows = Grid([len(prompt) for prompt in prompts], grid.real.device)
        self.grids = (rows, grid)
        self.parts = torch.cat([torch.where(rows.real, PROMPT, PADDING), torch.where(grid.real, INPUT, PADDING)], dim=1)
        biases = [prompt.attention_bias.movedim(2, 0) for prompt in prompts if prompt.attention_bias is not None]
        self.attention_bias = pad_sequence(biases).permute(2, 1, 3, 0).contiguous() if biases else None
        """[layers, texts, heads, rows]. All of a stream's prompts have one, or none has."""
        self.bias = additive_mask("joint", self.parts)

    def enter(self, layer: int, states: Tensor) -> Tensor:
        return states

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        bias = add_prompt_bias(
            self.bias, None if self.attention_bias is None else self.attention_bias[layer], self.parts
        )
        if (distance := self.distances[layer]) is not None:
            bias = bias + pad(distance, (self.grids[0].real.shape[1], 0) * 2)
        query, key, value, bias = *map(self._spread, (query, key, value)), bias.to(query.dtype)
        output = scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=scaling).transpose(1, 2)
        parts = output.split([grid.real.shape[1] for grid in self.grids], dim=1)
        return torch.cat([grid.pack(part) for grid, part in zip(self.grids, parts, strict=True)])[None]

    def _spread(self, packed: Tensor) -> Tensor:
        parts = packed[0].transpose(0, 1).split([len(grid.places) for grid in self.grids])
        spread = [grid.spread(part) for grid, part in zip(self.grids, parts, strict=True)]
        return torch.cat(spread, dim=1).transpose(1, 2)


def _deepen(prompt: Prompt, layer: int, states: Tensor) -> Tensor:
    """Adds the layer's offsets to the prompt's rows, which lead the sequence."""
    if prompt.depth is None:
        return states
    return states + pad(prompt.depth[layer], (0, 0, 0, states.shape[1] - len(prompt))).to(states.dtype)
