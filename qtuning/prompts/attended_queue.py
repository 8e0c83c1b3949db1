"""The stream's memory under `queue.use=attend`, the paper's method: the model reads the older prompts' tokens."""

import random
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from qtuning.prompts.eviction import kept_prompts, principal_tokens, share_of
from qtuning.prompts.prompt import Prompt
from qtuning.prompts.tensor_file import pack, unpack
from qtuning.records import Eviction


@dataclass(frozen=True, eq=False)
class AttendedQueue:
    tokens: Tensor
    """[prompts * length, width]: the unweighted prompts, oldest first."""
    prefix: Tensor
    """[tokens, width]: the shared prefix."""
    sources: tuple[str, ...] = ()
    """For each prompt, the task that trained it, or a name for tokens that De-Q made."""
    evictions: int = 0
    previous: Prompt | None = None
    """The last task's composed prompt, which De-Q leaves alone. It is the teacher in memory retention."""

    def evict(self, *, size: int, method: str, rescale: bool, seed: int) -> tuple[Self, Eviction | None]:
        """De-Q: leaves at most `size - 1` prompts, unless `method` is none."""
        count, keep = len(self.sources), size - 1
        if method == "none" or count <= keep:
            return self, None
        length = len(self.tokens) // count
        dropped: tuple[str, ...] = ()
        if method == "pca":
            tokens, variance = principal_tokens(self.tokens, keep * length, rescale=rescale)
            sources = tuple(f"(merged {number + 1})" for number in range(keep))
        else:
            kept = kept_prompts(count, keep, method, random.Random(f"{seed}/{self.evictions}"))
            prompts = self.tokens.unflatten(0, (count, length))
            spread = (prompts - self.tokens.mean(dim=0)).square().sum(dim=(1, 2))
            tokens, variance = prompts[kept].flatten(0, 1), share_of(spread[kept], spread)
            sources = tuple(self.sources[index] for index in kept)
            dropped = tuple(source for index, source in enumerate(self.sources) if index not in kept)
        return replace(self, tokens=tokens, sources=sources, evictions=self.evictions + 1), Eviction(
            method=method, rows_before=len(self.tokens), rows_after=len(tokens), variance_kept=variance, dropped=dropped
        )

    def to_bytes(self) -> bytes:
        previous = {} if self.previous is None else self.previous.tensors("previous")
        tensors = {"queue": self.tokens, "prefix": self.prefix, **previous}
        return pack(tensors, {"sources": self.sources, "evictions": self.evictions})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Reads any stored memory. It ignores the `starts.*` and `start_keys` that earlier releases kept beside it."""
        tensors, values = unpack(data)
        previous = Prompt.from_tensors("previous", tensors) if "previous.rows" in tensors else None
        return cls(tensors["queue"], tensors["prefix"], tuple(values["sources"]), values["evictions"], previous)
