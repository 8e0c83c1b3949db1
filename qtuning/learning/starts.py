"""Warm starts: a new prompt begins where the prompts of like tasks have led.

Every start descends from the same origin, so their tensors can be averaged.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.learning.prompt import Parts, between
from qtuning.settings.recipes import StartRules

MERGED = "(merged)"


@dataclass(frozen=True, eq=False)
class Start:
    source: str
    """The last task that moved it."""
    key: Tensor
    """Of length 1: what its tasks are about."""
    parts: Parts


@dataclass(frozen=True, eq=False)
class Starts:
    origin: Parts
    """Where a task that is like no other begins."""
    known: tuple[Start, ...] = ()

    def nearest(self, key: Tensor, like: float) -> Start | None:
        best = max(self.known, key=lambda start: float(start.key @ key), default=None)
        return best if best and best.key @ key >= like else None

    def after(self, name: str, key: Tensor, trained: Parts, rules: StartRules) -> Self:
        """Moves the start that the task took, or opens one for it."""
        taken = self.nearest(key, rules.like) or Start(name, key, self.origin)
        parts = between(between(taken.parts, trained, rules.follow), self.origin, rules.fade)
        moved = Start(name, normalize(taken.key + key, dim=0), parts)
        return replace(self, known=(*(start for start in self.known if start is not taken), moved))

    def without(self, name: str) -> Self:
        """Less the starts that this task moved last."""
        return replace(self, known=tuple(start for start in self.known if start.source != name))

    def cut(self, keep: int) -> Self:
        """Averages the two most alike, until no more than `keep` are left."""
        known = list(self.known) if keep else []
        while len(known) > keep:
            keys = torch.stack([start.key for start in known])
            pairs = torch.triu_indices(len(known), len(known), 1)
            first, second = (known[index] for index in pairs[:, (keys @ keys.T)[*pairs].argmax()].tolist())
            merged = Start(MERGED, normalize(first.key + second.key, dim=0), between(first.parts, second.parts, 0.5))
            known = [*(start for start in known if start not in (first, second)), merged]
        return replace(self, known=tuple(known))

    def tensors(self) -> dict[str, Tensor]:
        """What to store, beside the sources. The origin leads each stack of parts."""
        every = [self.origin, *(start.parts for start in self.known)]
        stacks = {f"starts.{name}": torch.stack([parts[name] for parts in every]) for name in self.origin}
        return stacks | ({"start_keys": torch.stack([start.key for start in self.known])} if self.known else {})

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], sources: list[str]) -> Self:
        stacks = {name.removeprefix("starts."): t for name, t in tensors.items() if name.startswith("starts.")}
        origin, *known = ({name: stack[place] for name, stack in stacks.items()} for place in range(len(sources) + 1))
        return cls(origin, tuple(map(Start, sources, tensors.get("start_keys", ()), known)))
