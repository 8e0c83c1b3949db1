"""The stream's memory under `queue.use=start`: whole prompts, one of which initialises a new task's.

All prompts of a stream are trained from one initialisation, the origin. So they are points in one parameter space, and
PCA can work on them.
"""

import random
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from qtuning.prompts.attended_queue import AttendedQueue
from qtuning.prompts.eviction import kept_prompts, principal_points, share_of
from qtuning.prompts.prompt import Parts
from qtuning.prompts.tensor_file import pack, unpack
from qtuning.records import Eviction

MAX_LINEAGE = 10
"""An entry keeps at most this many names, so that the memory stays bounded."""


@dataclass(frozen=True, eq=False)
class Entry:
    lineage: tuple[str, ...]
    """The task that trained it, then the task whose prompt that one started from, and so on."""
    parts: Parts
    key: Tensor | None = None
    """An embedding of its task, of length 1. Only encoders have one, and an erasure sets it to zeros."""

    def similarity(self, key: Tensor) -> float | None:
        """The cosine between its key and another, or None if its own is not known."""
        return float(self.key @ key) if self.key is not None and self.key.any() else None


@dataclass(frozen=True, eq=False)
class StartQueue:
    prefix: Tensor
    entries: tuple[Entry, ...] = ()
    """Oldest first."""
    origin: Parts | None = None
    """The untrained prompt, which the first task draws."""
    evictions: int = 0

    @property
    def token_count(self) -> int:
        return sum(len(entry.parts["rows"]) for entry in self.entries)

    def without(self, task: str) -> Self:
        return replace(self, entries=tuple(entry for entry in self.entries if entry.lineage[0] != task))

    def evict(self, *, size: int, method: str, seed: int) -> tuple[Self, Eviction | None]:
        """De-Q: leaves at most `size - 1` entries, unless `method` is none."""
        count, keep = len(self.entries), size - 1
        if method == "none" or count <= keep:
            return self, None
        points = torch.stack([_flat(entry.parts) for entry in self.entries])
        if method == "pca":
            kept, points, variance = principal_points(points, keep)
        else:
            kept = kept_prompts(count, keep, method, random.Random(f"{seed}/{self.evictions}"))
            spread = (points - points.mean(dim=0)).square().sum(dim=1)
            variance = share_of(spread[kept], spread)
        entries = tuple(replace(self.entries[at], parts=_shaped(points[at], self.entries[at].parts)) for at in kept)
        cut = replace(self, entries=entries, evictions=self.evictions + 1)
        dropped = tuple(entry.lineage[0] for at, entry in enumerate(self.entries) if at not in kept)
        return cut, Eviction(
            method=method,
            rows_before=self.token_count,
            rows_after=cut.token_count,
            variance_kept=variance,
            dropped=dropped,
        )

    def to_bytes(self) -> bytes:
        """`queue` and `prefix` are stored as in an `AttendedQueue`. `keys` has a row for each entry, or is absent."""
        tensors = {"prefix": self.prefix, "queue": self.prefix[:0].clone()}
        if self.entries:
            tensors |= {
                f"queue.{name}": torch.stack([e.parts[name] for e in self.entries]) for name in self.entries[0].parts
            }
            tensors["queue"] = tensors.pop("queue.rows").flatten(0, 1)
        if known := [entry.key for entry in self.entries if entry.key is not None]:
            tensors["keys"] = torch.stack(
                [torch.zeros_like(known[0]) if e.key is None else e.key for e in self.entries]
            )
        tensors |= {f"origin.{name}": part for name, part in (self.origin or {}).items()}
        lineages = [entry.lineage for entry in self.entries]
        sources = [lineage[0] for lineage in lineages]
        return pack(tensors, {"sources": sources, "lineages": lineages, "evictions": self.evictions})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors, values = unpack(data)
        if "lineages" not in values:
            return cls._converted(AttendedQueue.from_bytes(data))
        stacks, origin = (
            {key.removeprefix(group): tensor for key, tensor in tensors.items() if key.startswith(group)}
            for group in ("queue.", "origin.")
        )
        tokens = tensors["queue"].tensor_split(max(1, len(values["lineages"])))
        keys = tensors.get("keys", [None] * len(tokens))
        entries = tuple(
            Entry(tuple(lineage), {"rows": tokens[at], **{name: stack[at] for name, stack in stacks.items()}}, keys[at])
            for at, lineage in enumerate(values["lineages"])
        )
        return cls(tensors["prefix"], entries, origin or None, values["evictions"])

    @classmethod
    def _converted(cls, old: AttendedQueue) -> Self:
        """An earlier release could move a stream from `attend` to `start`.

        Such a memory has the attention bias and depth offsets of its last prompt alone, so the others get zeros.
        """
        assert old.previous is not None
        last = old.previous.own_parts(len(old.tokens) // len(old.sources))
        blank = {name: torch.zeros_like(part) for name, part in last.items()}
        older = (blank | {"rows": tokens} for tokens in old.tokens.tensor_split(len(old.sources))[:-1])
        entries = (Entry((source,), parts) for source, parts in zip(old.sources, [*older, last], strict=True))
        return cls(old.prefix, tuple(entries), None, old.evictions)


def _flat(parts: Parts) -> Tensor:
    return torch.cat([parts[name].flatten() for name in sorted(parts)])


def _shaped(point: Tensor, like: Parts) -> Parts:
    pieces = point.split([like[name].numel() for name in sorted(like)])
    return {name: piece.view_as(like[name]) for name, piece in zip(sorted(like), pieces, strict=True)}
