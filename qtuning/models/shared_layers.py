"""An encoder's first layers, which a late prompt is hidden from. Nothing here imports torch.

Their output depends on the text alone. So it is computed once for all updates of a task, and once for all tasks that
are asked about one text.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

HIDDEN = -1e4
"""A prompt token with this attention bias gets a weight of exactly 0."""
CACHE_BYTES = 2**28


def shared_layers(layers: int) -> int:
    return layers // 2


def is_late(attention_bias: Any) -> bool:
    """Whether a prompt with this bias [layers, heads, tokens], a tensor or an array, is hidden in all shared layers."""
    if attention_bias is None or not (count := shared_layers(len(attention_bias))):
        return False
    return bool((attention_bias[:count] <= HIDDEN).all())


class SharedStates(NamedTuple):
    """What the shared layers make of one text."""

    tokens: Any
    """[tokens, width]: the input of the next layer."""
    means: Any
    """[pooled spans, shared layers, width]"""


class Cache:
    """Keeps what comes first. Training visits its examples in cycles, so evicting the oldest would never give a hit."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.states: dict[Hashable, SharedStates] = {}

    def offer(self, key: Hashable, states: SharedStates) -> None:
        if (size := sum(part.nbytes for part in states)) <= self.room:
            self.states[key], self.room = states, self.room - size


_cache: ContextVar[Cache | None] = ContextVar("shared_layers", default=None)


def current_cache() -> Cache:
    return _cache.get() or Cache(0)


@contextmanager
def caching_shared_layers() -> Iterator[None]:
    """Within the block, this thread runs the shared layers once for each text. Nothing is kept after it."""
    token = _cache.set(_cache.get() or Cache(CACHE_BYTES))
    try:
        yield
    finally:
        _cache.reset(token)
