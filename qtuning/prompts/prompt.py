"""A soft prompt: the trained tensors that a task puts in front of its input."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

Parts = dict[str, Tensor]
"""The tensors that one task trains for its own prompt, by their stored names.

`rows` [tokens, width] is always there. `gates` [layers, heads] is the attention bias that its tokens share. `depth` and
`ahead` are as in `Prompt`.
"""


def interpolate(first: Parts, second: Parts, share: float) -> Parts:
    """The prompt that lies `share` of the way from `first` to `second`."""
    return {name: tensor.lerp(second[name], share) for name, tensor in first.items()}


@dataclass(frozen=True, eq=False)
class Prompt:
    tokens: Tensor
    """[tokens, width]: the prompt tokens, which the model reads as input embeddings. There may be none."""
    attention_bias: Tensor | None = None
    """[layers, heads, tokens]: added to the attention scores that the input and the target give each prompt token."""
    depth: Tensor | None = None
    """[layers, tokens, width]: offsets added to the prompt tokens' hidden states as they enter each layer."""
    ahead: Tensor | None = None
    """[layers, heads]: under the prefix-LM mask, a bias on the attention that a position gives to later ones."""

    def __len__(self) -> int:
        return len(self.tokens)

    def to(self, device: torch.device | str) -> Self:
        """A detached copy on that device."""
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return type(self)(**{name: part.detach().to(device, copy=True) for name, part in parts.items()})

    def equals(self, other: "Prompt") -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(a is b if a is None or b is None else torch.equal(a, b) for a, b in pairs)

    def own_parts(self, length: int) -> Parts:
        """The task's own prompt, which is the last `length` tokens: without the prefix and the older prompts."""
        bias = None if self.attention_bias is None else self.attention_bias[..., -1]
        depth = None if self.depth is None else self.depth[:, -length:]
        parts = {"rows": self.tokens[-length:], "gates": bias, "depth": depth, "ahead": self.ahead}
        return {name: part for name, part in parts.items() if part is not None}

    def tensors(self, name: str) -> dict[str, Tensor]:
        """The tensors to store under `name`. Depth offsets are stored only for the tokens that have any."""
        tensors = {f"{name}.rows": self.tokens}
        if self.attention_bias is not None:
            tensors[f"{name}.gates"] = self.attention_bias
        if self.ahead is not None:
            tensors[f"{name}.ahead"] = self.ahead
        if self.depth is not None:
            deep = self.depth.any(dim=2).any(dim=0).nonzero().flatten()
            tensors |= {f"{name}.deep_rows": deep, f"{name}.depth": self.depth[:, deep]}
        return tensors

    @classmethod
    def from_tensors(cls, name: str, tensors: dict[str, Tensor]) -> Self:
        tokens, depth = tensors[f"{name}.rows"], tensors.get(f"{name}.depth")
        if depth is not None:
            depth = depth.new_zeros(len(depth), *tokens.shape).index_copy(1, tensors[f"{name}.deep_rows"], depth)
        return cls(tokens, tensors.get(f"{name}.gates"), depth, tensors.get(f"{name}.ahead"))
