"""The queue under `queue.use=start`: each entry is a task's whole prompt, with its gates and depth offsets.

All prompts of a stream descend from one origin, so they are points in one space, and PCA can work on them.
"""

import random
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from qtuning.learning.eviction import kept_prompts, share_of
from qtuning.learning.memory import Memory
from qtuning.learning.prompt import Parts
from qtuning.learning.tensor_file import pack, unpack
from qtuning.records import Eviction

LINEAGE = 10
"""The most names that an entry keeps, so that the memory stays bounded."""


@dataclass(frozen=True, eq=False)
class Entry:
    lineage: tuple[str, ...]
    """The task that trained it, then the one whose prompt that started from, and so on."""
    parts: Parts
    key: Tensor | None = None
    """Of length 1: what its task is about, where the readout can say."""


@dataclass(frozen=True, eq=False)
class PromptQueue:
    prefix: Tensor
    entries: tuple[Entry, ...] = ()
    """Oldest first."""
    origin: Parts | None = None
    """Where a task begins that no entry helps. The first task draws it."""
    evictions: int = 0

    @property
    def rows(self) -> int:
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
            method=method, rows_before=self.rows, rows_after=cut.rows, variance_kept=variance, dropped=dropped
        )

    def to_bytes(self) -> bytes:
        """A `Memory` reads them too, and finds the rows."""
        tensors = {"prefix": self.prefix, "queue": self.prefix[:0].clone()}
        if self.entries:
            tensors |= {
                f"queue.{name}": torch.stack([e.parts[name] for e in self.entries]) for name in self.entries[0].parts
            }
            tensors["queue"] = tensors.pop("queue.rows").flatten(0, 1)
        if keys := [entry.key for entry in self.entries if entry.key is not None]:
            tensors["keys"] = torch.stack(keys)
        tensors |= {f"origin.{name}": part for name, part in (self.origin or {}).items()}
        lineages = [entry.lineage for entry in self.entries]
        sources = [lineage[0] for lineage in lineages]
        return pack(tensors, {"sources": sources, "lineages": lineages, "evictions": self.evictions})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors, values = unpack(data)
        if "lineages" not in values:
            return cls._of_rows(Memory.from_bytes(data))
        stacks, origin = (
            {key.removeprefix(group): tensor for key, tensor in tensors.items() if key.startswith(group)}
            for group in ("queue.", "origin.")
        )
        rows = tensors["queue"].tensor_split(max(1, len(values["lineages"])))
        keys = tensors.get("keys", [None] * len(rows))
        entries = tuple(
            Entry(tuple(lineage), {"rows": rows[at], **{name: stack[at] for name, stack in stacks.items()}}, keys[at])
            for at, lineage in enumerate(values["lineages"])
        )
        return cls(tensors["prefix"], entries, origin or None, values["evictions"])

    @classmethod
    def _of_rows(cls, memory: Memory) -> Self:
        """Of a stream that attended to its queue. That kept the gates and offsets of the last prompt alone."""
        assert memory.previous is not None
        last = memory.previous.own_parts(len(memory.queue) // len(memory.sources))
        blank = {name: torch.zeros_like(part) for name, part in last.items()}
        older = (blank | {"rows": rows} for rows in memory.queue.tensor_split(len(memory.sources))[:-1])
        entries = (Entry((source,), parts) for source, parts in zip(memory.sources, [*older, last], strict=True))
        return cls(memory.prefix, tuple(entries), None, memory.evictions)


def principal_points(points: Tensor, keep: int) -> tuple[list[int], Tensor, float]:
    """Projects `points` [n, size] on their first `keep - 1` principal components, a space which `keep` of them span.

    Returns the places of those, the projected points, and the share of the variance that the space holds. For each
    lost component the point that weighs most in it goes, the older of two: the others now tell where it lies.
    """
    mean = points.mean(dim=0)
    centred = points - mean
    gram = (centred @ centred.T).double()
    # Centring leaves one component that is all ones. Pushed below the others, it cannot mix with one that is as flat.
    values, components = torch.linalg.eigh(gram - gram.trace() - 1)
    values, components = values[1:].clamp(min=0).flip(0), components[:, 1:].flip(1)
    rank = max(keep - 1, 0)
    kept, lost = list(range(len(points))), components[:, rank:]
    while keep and len(kept) > keep:
        gone = int(lost.norm(dim=1).round(decimals=4).argmax())
        kept.remove(gone)
        lost = lost - torch.outer(lost @ lost[gone], lost[gone]) / lost[gone].square().sum()
    projection = (components[:, :rank] @ components[:, :rank].T).float()
    return kept if keep else [], mean + projection @ centred, share_of(values[:rank], values)


def _flat(parts: Parts) -> Tensor:
    return torch.cat([parts[name].flatten() for name in sorted(parts)])


def _shaped(point: Tensor, like: Parts) -> Parts:
    pieces = point.split([like[name].numel() for name in sorted(like)])
    return {name: piece.view_as(like[name]) for name, piece in zip(sorted(like), pieces, strict=True)}
