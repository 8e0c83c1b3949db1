"""One input of an encoder, as tokens. Nothing here imports torch."""

from collections.abc import Hashable
from typing import Any, NamedTuple

Span = tuple[int, int]
"""The index of a first token, and of the one after the last."""


class Text(NamedTuple):
    ids: list[int]
    types: list[int]
    label: Any = None
    """The index of its label, or a list of indices."""
    second: int = 0
    """Where the second text of a pair begins. 0 for a single text."""
    first: int = 1
    """Where its own tokens begin, behind the special tokens and the text prefix."""
    spans: tuple[Span, ...] = ()
    """If there are any, the model gives the mean hidden states of each, and not those of the whole text."""
    window: Span | None = None
    """In training, the only ones of its own tokens that the prompt's layers read."""
    further: tuple["Text", ...] = ()
    """A long text is read in pieces. This is then the first, and those are the others."""
    by_topic: bool = False
    """Whether its pieces count by how near the task's topic they are, and not by their lengths alone."""
    cut: bool = False
    """Whether some of the text lies beyond the limit, and is not read."""

    @property
    def pieces(self) -> tuple["Text", ...]:
        return (self, *self.further)

    @property
    def own_tokens(self) -> int:
        """Without the special tokens and the text prefix, but at least 1."""
        return max(1, len(self.ids) - self.first - 1)

    @property
    def tokens_read(self) -> int:
        return sum(len(piece.ids) for piece in self.pieces)

    @property
    def key(self) -> Hashable:
        """Equal for two texts that the model reads and pools alike."""
        return tuple(self.ids), tuple(self.types), self.second, self.spans

    def pooled_spans(self) -> tuple[Span, ...]:
        """Those that are averaged: its own `spans`, or else the whole, followed by the two halves of a pair."""
        whole = (0, len(self.ids))
        return self.spans or ((whole, (0, self.second), (self.second, whole[1])) if self.second else (whole,))

    def kept(self) -> list[int]:
        """The indices of the window's tokens, and of the special tokens and the text prefix around them."""
        if self.window is None:
            return list(range(len(self.ids)))
        return [*range(self.first), *range(*self.window), len(self.ids) - 1]

    def cropped(self) -> "Text":
        if self.window is None:
            return self
        ids = [self.ids[index] for index in self.kept()]
        return self._replace(ids=ids, types=self.types[: len(ids)], window=None)

    def excerpts(self) -> tuple["Text", "Text"]:
        """Two texts of two tokens each: the middle ones, and the rarest, which have the highest ids in a vocabulary."""
        own = self.ids[self.first : -1]
        middle, rarest = own[max(0, len(own) // 2 - 1) :][:2], sorted(set(own))[-2:]
        return self._of(middle), self._of(sorted(rarest, key=own.index))

    def _of(self, own: list[int]) -> "Text":
        ids = [*self.ids[: self.first], *own, self.ids[-1]]
        return Text(ids, self.types[: len(ids)], first=self.first)
