"""The part of the stream's memory that holds what earlier entity heads learned, for later heads to build on."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from qtuning.prompts.tensor_file import pack, unpack

MAX_DIRECTIONS, MAX_LABELS = 48, 96
MAX_NAMED = 10

Key = tuple[int, int]
"""A label's hash, as two numbers that float32 holds exactly. The memory keeps no label's name."""


class Lesson(NamedTuple):
    """What one head passes on."""

    directions: Tensor
    """[any, size]"""
    by_label: Mapping[str, Tensor]
    """Each label's weights, [2, size]: for the first word of an entity, and for the others."""


class LabelWeights(NamedTuple):
    key: Key
    source: str
    weights: Tensor


@dataclass(frozen=True, eq=False)
class Directions:
    vectors: Tensor
    """[directions, size]"""
    sources: tuple[str, ...] = ()
    """For each, the task that it came from, or that contributed most to it when PCA mixed them."""
    labels: tuple[LabelWeights, ...] = ()
    """Oldest first. They are stored as coordinates along the directions."""

    @classmethod
    def of(cls, memory: bytes | None) -> Self:
        """Those in a stored memory. An erasure sets a row of either tensor to zeros, and that row is then gone."""
        tensors, values = unpack(memory) if memory else ({}, {})
        if "directions" not in tensors:
            return cls(torch.zeros(0, 0))
        vectors, rows = tensors["directions"], zip(tensors["label_weights"], values["label_sources"], strict=True)
        labels = tuple(
            LabelWeights((int(row[0]), int(row[1])), source, row[2:].view(2, -1) @ vectors)
            for row, source in rows
            if row.any()
        )
        return cls(vectors, tuple(values["direction_sources"]), labels)._only(vectors.any(dim=1).tolist())

    def stored_in(self, memory: bytes) -> bytes:
        if not self.sources:
            return memory
        inverse = torch.linalg.pinv(self.vectors.double(), rtol=1e-4).float()
        rows = [torch.cat([torch.tensor(one.key), (one.weights @ inverse).flatten()]) for one in self.labels]
        tensors, values = unpack(memory)
        tensors |= {"directions": self.vectors, "label_weights": torch.stack(rows) if rows else torch.zeros(0, 2)}
        sources = {"direction_sources": self.sources, "label_sources": [one.source for one in self.labels]}
        return pack(tensors, values | sources)

    def weights_of(self, label: str) -> Tensor | None:
        """Those of the latest label with this name, whatever its case and punctuation."""
        return next((one.weights for one in reversed(self.labels) if one.key == _key(label)), None)

    def without(self, task: str) -> Self:
        rest = type(self)(self.vectors, self.sources, tuple(one for one in self.labels if one.source != task))
        return rest._only([source != task for source in self.sources])

    def with_added(self, task: str, lesson: Lesson) -> Self:
        """A task's lesson takes the place of its earlier one. Beyond the limit, PCA cuts the directions, as in De-Q."""
        older = self.without(task)
        vectors = torch.cat([older.vectors.reshape(-1, lesson.directions.shape[1]), lesson.directions])
        sources = (*older.sources, *[task] * len(lesson.directions))
        labels = (*older.labels, *(LabelWeights(_key(label), task, own) for label, own in lesson.by_label.items()))
        if len(vectors) > MAX_DIRECTIONS:  # They are not centred, since their span is what counts.
            loadings = torch.linalg.eigh((vectors @ vectors.T).double()).eigenvectors.flip(1)[:, :MAX_DIRECTIONS]
            names = [*dict.fromkeys(sources)]
            owners = torch.tensor([names.index(source) for source in sources])
            shares = loadings.new_zeros(len(names), MAX_DIRECTIONS).index_add_(0, owners, loadings.square())
            vectors, sources = loadings.T.float() @ vectors, tuple(names[place] for place in shares.argmax(dim=0))
        return type(self)(vectors, sources, labels[-MAX_LABELS:])

    def drawn_on(self, lesson: Lesson) -> tuple[str, ...]:
        """The tasks whose directions a head follows, the most closely followed first."""
        closeness: dict[str, float] = {}
        for source, vector in zip(self.sources, self.vectors, strict=True):
            closeness[source] = closeness.get(source, 0) + float((lesson.directions @ vector).square().sum())
        return tuple(sorted(closeness, key=closeness.__getitem__, reverse=True)[:MAX_NAMED])

    def _only(self, kept: list[bool]) -> Self:
        sources = tuple(source for source, keep in zip(self.sources, kept, strict=True) if keep)
        return type(self)(self.vectors[torch.tensor(kept, dtype=torch.bool)], sources, self.labels)


def pass_on(old: bytes | None, new: bytes, task: str, lesson: Lesson | None) -> tuple[bytes, tuple[str, ...]]:
    """The `new` memory with the directions of the `old` one and the task's lesson, and the tasks that it drew on."""
    if lesson is None:
        return carried(old, new), ()
    earlier = Directions.of(old).without(task)
    return earlier.with_added(task, lesson).stored_in(new), earlier.drawn_on(lesson)


def carried(old: bytes | None, new: bytes) -> bytes:
    """The `new` memory with the directions of the `old` one, bit for bit."""
    tensors, values = unpack(old) if old else ({}, {})
    if "directions" not in tensors:
        return new
    own_tensors, own_values = unpack(new)
    own_tensors |= {name: tensors[name] for name in ("directions", "label_weights")}
    return pack(own_tensors, own_values | {name: values[name] for name in ("direction_sources", "label_sources")})


def _key(label: str) -> Key:
    digest = hashlib.sha256("".join(filter(str.isalnum, label.casefold())).encode()).digest()
    return int.from_bytes(digest[:3]), int.from_bytes(digest[3:6])
