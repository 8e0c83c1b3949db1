"""The geometry and the colours of the charts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

PLOT = 900
"""The most width, in pixels, that a chart's columns take together."""
NAMES = 200
"""The width of the row names, which stay in view while the columns scroll."""
_PADDING = 10

Colour = tuple[int, int, int]
_PAPER: Colour = (246, 247, 249)
_SCORES: Sequence[Colour] = ((251, 233, 160), (128, 200, 170), (44, 136, 184), (30, 58, 128))
_RIGHT: Sequence[Colour] = (_PAPER, (30, 78, 148))
_WRONG: Sequence[Colour] = ((253, 226, 214), (178, 44, 36))


@dataclass(frozen=True)
class Axis:
    """The revisions from `first` to `last`, side by side. Every chart uses it, so that their columns line up."""

    first: int
    last: int

    @property
    def step(self) -> float:
        return min(56, (PLOT - 2 * _PADDING) / (self.last - self.first + 1))

    @property
    def width(self) -> int:
        return round(self.left(self.last + 1)) + _PADDING

    @property
    def roomy(self) -> bool:
        """Whether a number fits in a column."""
        return self.step >= 34

    @property
    def ticks(self) -> list[int]:
        stride = next(stride for stride in (1, 2, 5, 10, 20) if stride * self.step >= 12 + 7 * len(str(self.last)))
        return [number for number in range(self.first, self.last + 1) if number % stride == 0]

    def left(self, revision: float) -> float:
        return round(_PADDING + (revision - self.first) * self.step, 1)

    def middle(self, revision: int) -> float:
        """The middle of a revision's column, or the start of the axis for a revision before the first."""
        return self.left(max(revision + 0.5, self.first))


class Paint(NamedTuple):
    fill: str
    ink: str
    """The colour of text on the fill."""


def lowest_shown(shares: Iterable[float]) -> float:
    """The low end of a scale that goes up to 1. It is at most 0.8, so that small differences look small."""
    return min(0.8, math.floor(min(shares, default=0) * 10) / 10)


def score_paint(score: float | None, lowest: float) -> Paint:
    if score is None:
        return Paint("#c3c9d4", "#1b2230")
    return _blend(_SCORES, (score - lowest) / (1 - lowest))


def count_paint(count: int, total: int, right: bool) -> Paint:
    return _blend(_RIGHT if right else _WRONG, count / total)


def _blend(stops: Sequence[Colour], share: float) -> Paint:
    place = min(max(share, 0.0), 1.0) * (len(stops) - 1)
    index = min(int(place), len(stops) - 2)
    low, high = stops[index : index + 2]
    red, green, blue = (round(a + (b - a) * (place - index)) for a, b in zip(low, high, strict=True))
    light = 0.299 * red + 0.587 * green + 0.114 * blue > 135
    return Paint(f"#{red:02x}{green:02x}{blue:02x}", "#1b2230" if light else "#ffffff")
