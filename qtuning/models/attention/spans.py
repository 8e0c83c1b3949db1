"""What one pass of a generative model reads, and the keys and values that it leaves for later passes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from qtuning.models.attention.masks import INPUT, PADDING, PROMPT, TARGET
from qtuning.prompts.prompt import Prompt


class Tree(NamedTuple):
    """Target tokens in depth-first order. Of the targets, a token sees only those on its way from the root."""

    ids: Sequence[int]
    depths: Sequence[int]
    descendants: Sequence[int]

    @classmethod
    def chain(cls, ids: Sequence[int] = ()) -> Self:
        return cls(ids, range(len(ids)), range(len(ids) - 1, -1, -1))


class Span(NamedTuple):
    """One row's new places: a prompt's rows, input tokens and target tokens. Each part may be empty."""

    first: int
    """The position of the first place."""
    prompt: Prompt | None = None
    inputs: Sequence[int] = ()
    targets: Tree = Tree.chain()

    @property
    def rows(self) -> int:
        return 0 if self.prompt is None else len(self.prompt)

    @property
    def size(self) -> int:
        return self.rows + len(self.inputs) + len(self.targets.ids)

    @property
    def first_target(self) -> int:
        return self.first + self.rows + len(self.inputs)

    def places(self) -> tuple[list[int], list[int], list[int], list[int]]:
        """For each place: its token, part and position, and how many of the next places may see it."""
        rows, targets, start = self.rows, self.targets, self.first_target
        return (
            [*[0] * rows, *self.inputs, *targets.ids],
            [PROMPT] * rows + [INPUT] * len(self.inputs) + [TARGET] * len(targets.ids),
            [*range(self.first, start), *(start + depth for depth in targets.depths)],
            [*[sys.maxsize] * (start - self.first), *targets.descendants],
        )


@dataclass(frozen=True, eq=False)
class Block:
    """Cached keys and values of some positions. A block of one row serves every row of a batch."""

    keys: Sequence[Tensor]
    """For each layer [rows, key heads, places, head width]."""
    values: Sequence[Tensor]
    parts: Tensor
    """[rows, places]"""
    positions: Tensor

    @classmethod
    def stack(cls, blocks: Sequence[Self]) -> Self:
        """Blocks of one row each as the rows of one block, padded on the right."""
        if all(block is blocks[0] for block in blocks):
            return blocks[0]

        def padded(layer: Sequence[Tensor]) -> Tensor:
            by_place = [tensor[0].transpose(0, 1) for tensor in layer]
            return pad_sequence(by_place, batch_first=True).transpose(1, 2).contiguous()

        return cls(
            [padded(layer) for layer in zip(*(block.keys for block in blocks), strict=True)],
            [padded(layer) for layer in zip(*(block.values for block in blocks), strict=True)],
            pad_sequence([block.parts[0] for block in blocks], batch_first=True, padding_value=PADDING),
            pad_sequence([block.positions[0] for block in blocks], batch_first=True),
        )

    def followed_by(self, other: Self) -> Self:
        return type(self)(
            [torch.cat(pair, dim=2) for pair in zip(self.keys, other.keys, strict=True)],
            [torch.cat(pair, dim=2) for pair in zip(self.values, other.values, strict=True)],
            torch.cat([self.parts, other.parts], dim=1),
            torch.cat([self.positions, other.positions], dim=1),
        )


@dataclass(frozen=True, eq=False)
class Context:
    """What a pass attends to besides its own places. Prompts are the first places of a row."""

    past: Sequence[Block] = ()
    sources: Sequence[Block] = ()
    """What a T5 decoder's cross-attention reads."""
    attention_bias: Tensor | None = None
    """[layers, rows or 1, heads, prompt rows]. They act on `sources` where there are any."""


@dataclass(frozen=True, eq=False)
class Front:
    """A prompt with its cached keys and values. One that attends to the input has none."""

    prompt: Prompt
    own: Block | None = None
    source: Block | None = None
    """Its keys and values in a T5 decoder's cross-attention."""

    def span(self, inputs: Sequence[int], targets: Tree) -> Span:
        if self.own is None:
            return Span(0, self.prompt, inputs, targets)
        return Span(len(self.prompt), None, inputs, targets)


def stack_blocks(blocks: Sequence[Block | None]) -> list[Block]:
    """The block of each row's prompt as one block, or none if the prompts have not been run."""
    present = [block for block in blocks if block is not None]
    return [Block.stack(present)] if present else []


def stack_attention_bias(fronts: Sequence[Front]) -> Tensor | None:
    """[layers, rows or 1, heads, longest prompt]. A stream's prompts all have a bias, or none has."""
    if all(front is fronts[0] for front in fronts):
        fronts = fronts[:1]
    biases = [bias.permute(2, 0, 1) for front in fronts if (bias := front.prompt.attention_bias) is not None]
    return pad_sequence(biases).permute(2, 1, 3, 0) if biases else None


def stack_depth(spans: Sequence[Span]) -> Tensor | None:
    """[layers, places, width], zero at inputs and targets. A stream's prompts all have offsets, or none has."""
    offsets = [
        pad(span.prompt.depth, (0, 0, 0, span.size - span.rows))
        for span in spans
        if span.prompt and span.prompt.depth is not None
    ]
    return torch.cat(offsets, dim=1) if offsets else None


def stack_ahead(spans: Sequence[Span]) -> Tensor | None:
    """[layers, rows, heads]. A prompt without this bias, as older snapshots are, sees ahead in full."""
    biases = [span.prompt.ahead if span.prompt else None for span in spans]
    some = next((bias for bias in biases if bias is not None), None)
    return None if some is None else torch.stack([torch.zeros_like(some) if b is None else b for b in biases], dim=1)
