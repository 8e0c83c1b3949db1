"""The composed prompt: all that a task puts in front of its input."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

Parts = dict[str, Tensor]
"""Of one task's own prompt: its `rows`, and its `gates`, `depth` and `ahead` if the stream has them."""


def between(first: Parts, second: Parts, share: float) -> Parts:
    return {name: tensor.lerp(second[name], share) for name, tensor in first.items()}


@dataclass(frozen=True, eq=False)
class Prompt:
    rows: Tensor
    """[rows, width], read in place of token embeddings. There may be no rows."""
    gates: Tensor | None = None
    """[layers, heads, rows], added to the attention scores that input and target tokens give each row."""
    depth: Tensor | None = None
    """[layers, rows, width], added to the rows' states as they enter each layer."""
    ahead: Tensor | None = None
    """[layers, heads], added to the scores that a place gives later ones under the prefix-LM mask."""

    def __len__(self) -> int:
        return len(self.rows)

    def to(self, device: torch.device | str) -> Self:
        """A copy on that device, cut off from the graph that made it."""
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return type(self)(**{name: part.detach().to(device, copy=True) for name, part in parts.items()})

    def equals(self, other: "Prompt") -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(a is b if a is None or b is None else torch.equal(a, b) for a, b in pairs)

    def own_parts(self, length: int) -> Parts:
        """Of the last `length` rows, which share their gates."""
        gates = None if self.gates is None else self.gates[..., -1]
        depth = None if self.depth is None else self.depth[:, -length:]
        parts = {"rows": self.rows[-length:], "gates": gates, "depth": depth, "ahead": self.ahead}
        return {name: part for name, part in parts.items() if part is not None}

    def tensors(self, name: str) -> dict[str, Tensor]:
        """What to store. Most rows have no depth offsets, so only those that do are kept."""
        tensors = {f"{name}.rows": self.rows}
        if self.gates is not None:
            tensors[f"{name}.gates"] = self.gates
        if self.ahead is not None:
            tensors[f"{name}.ahead"] = self.ahead
        if self.depth is not None:
            deep = self.depth.any(dim=2).any(dim=0).nonzero().flatten()
            tensors |= {f"{name}.deep_rows": deep, f"{name}.depth": self.depth[:, deep]}
        return tensors

    @classmethod
    def from_tensors(cls, name: str, tensors: dict[str, Tensor]) -> Self:
        rows, depth = tensors[f"{name}.rows"], tensors.get(f"{name}.depth")
        if depth is not None:
            depth = depth.new_zeros(len(depth), *rows.shape).index_copy(1, tensors[f"{name}.deep_rows"], depth)
        return cls(rows, tensors.get(f"{name}.gates"), depth, tensors.get(f"{name}.ahead"))
