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

from qtuning.backbones.masks import INPUT, PADDING, PROMPT, add_gates, attention_bias
from qtuning.learning.prompt import Prompt


@dataclass(frozen=True, eq=False)
class CachedPrompt:
    """All that an input sees of an isolated prompt."""

    keys: Tensor
    """[layers, rows, heads, head width]"""
    values: Tensor
    gates: Tensor | None

    def __len__(self) -> int:
        return self.keys.shape[1]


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
        self.keys.append(_by_token(key))
        self.values.append(_by_token(value))
        return scaled_dot_product_attention(query, key, value, scale=scaling).transpose(1, 2)

    def cached(self) -> CachedPrompt:
        return CachedPrompt(torch.stack(self.keys), torch.stack(self.values), self.prompt.gates)


class TextPlan:
    """Texts that each attend to a prompt of their own, through SDPA."""

    def __init__(self, mode: str, prompts: Sequence[Prompt | CachedPrompt], grid: Grid, *, ask: bool = False) -> None:
        """With `ask`, the prompts' rows are queries too."""
        self.grid = grid
        self.prompts = prompts[:1] if all(prompt is prompts[0] for prompt in prompts) else prompts
        self.prompt_grid = Grid([len(prompt) for prompt in prompts], grid.real.device)
        prompt_parts = torch.where(self.prompt_grid.real, PROMPT, PADDING)
        parts = torch.cat([prompt_parts, torch.where(grid.real, INPUT, PADDING)], dim=1)
        first_query = 0 if ask else prompt_parts.shape[1]
        self.bias = attention_bias(mode, parts, first_query)
        self.query_parts = parts[:, first_query:]

    def enter(self, layer: int, states: Tensor) -> Tensor:
        return states

    def _attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """All of [texts, n, heads, head width]."""
        gates = [prompt.gates[layer].T for prompt in self.prompts if prompt.gates is not None]
        stacked = pad_sequence(gates, batch_first=True).mT if gates else None
        bias = add_gates(self.bias, stacked, self.query_parts).to(query.dtype)
        query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
        return scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=scaling).transpose(1, 2)


class CachedPlan(TextPlan):
    """Isolated prediction. The packed sequence holds no prompt rows."""

    def __init__(self, prompts: Sequence[CachedPrompt], grid: Grid) -> None:
        super().__init__("isolated", prompts, grid)
        self.cached = prompts[: len(self.prompts)]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        keys = self._behind([prompt.keys[layer] for prompt in self.cached], _by_token(key))
        values = self._behind([prompt.values[layer] for prompt in self.cached], _by_token(value))
        return self.grid.pack(self._attend(layer, self.grid.spread(_by_token(query)), keys, values, scaling))[None]

    def _behind(self, prompts: Sequence[Tensor], tokens: Tensor) -> Tensor:
        """Each text's keys or values behind those of its prompt."""
        texts = self.grid.spread(tokens)
        front = pad_sequence(list(prompts), batch_first=True).expand(len(texts), -1, -1, -1)
        return torch.cat([front, texts], dim=1)


class SharedPlan:
    """Isolated training. One copy of the prompt's rows rides along, and all texts share its keys and values.

    SDPA would need those keys copied in front of every text, and has no fast gradient for the gates. So the
    scores on the prompt are one product over all packed tokens, and only those within a text use the grid.
    """

    def __init__(self, prompt: Prompt, grid: Grid) -> None:
        self.prompt = prompt
        self.grid = grid
        self.bias = attention_bias("isolated", torch.where(grid.real, INPUT, PADDING))[:, 0]

    def enter(self, layer: int, states: Tensor) -> Tensor:
        return _deepen(self.prompt, layer, states)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        rows, grid = len(self.prompt), self.grid
        sizes = [rows, len(grid.places)]
        (q_rows, q), (k_rows, k), (v_rows, v) = (part[0].split(sizes, dim=1) for part in (query * scaling, key, value))
        on_prompt = q @ k_rows.mT
        if self.prompt.gates is not None:
            on_prompt = on_prompt + self.prompt.gates[layer][:, None]
        on_text = grid.pack(grid.spread(q, dim=1) @ grid.spread(k, dim=1).mT + self.bias, dim=1)
        weights = torch.cat([on_prompt, on_text], dim=2).softmax(dim=2).to(value.dtype)
        from_text = grid.pack(grid.spread(weights[..., rows:], dim=1) @ grid.spread(v, dim=1), dim=1)
        texts = torch.baddbmm(from_text, weights[..., :rows], v_rows)
        prompt = (q_rows @ k_rows.mT).softmax(dim=2).to(value.dtype) @ v_rows
        return torch.cat([prompt.transpose(0, 1), texts.transpose(0, 1)])[None]


class JointPlan(TextPlan):
    """The prompt's rows see the text, so each text brings its own copy of them."""

    def __init__(self, prompts: Sequence[Prompt], grid: Grid) -> None:
        super().__init__("joint", prompts, grid, ask=True)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        grids = (self.prompt_grid, self.grid)

        def spread(tensor: Tensor) -> Tensor:
            parts = _by_token(tensor).split([len(grid.places) for grid in grids])
            return torch.cat([grid.spread(part) for grid, part in zip(grids, parts, strict=True)], dim=1)

        output = self._attend(layer, spread(query), spread(key), spread(value), scaling)
        parts = output.split([grid.real.shape[1] for grid in grids], dim=1)
        return torch.cat([grid.pack(part) for grid, part in zip(grids, parts, strict=True)])[None]


def _deepen(prompt: Prompt, layer: int, states: Tensor) -> Tensor:
    """Adds the layer's offsets to the prompt's rows, which lead the sequence."""
    if prompt.depth is None:
        return states
    return states + pad(prompt.depth[layer], (0, 0, 0, states.shape[1] - len(prompt))).to(states.dtype)


def _by_token(tensor: Tensor) -> Tensor:
    """[1, heads, tokens, head width] to [tokens, heads, head width]."""
    return tensor[0].transpose(0, 1)
