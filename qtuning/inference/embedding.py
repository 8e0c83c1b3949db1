"""Embeds texts with no prompt, so that the texts of all tasks can be compared."""

import zlib
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from qtuning.inference.engine import Engine
from qtuning.metrics.overlap import words_of
from qtuning.models.families import FAMILIES
from qtuning.models.tokens.limits import token_limit
from qtuning.models.tokens.tokenizer import load_tokenizer
from qtuning.settings import Settings

MOST_TOKENS = 128
"""The start of a long text says enough about its topic."""
BUCKETS, MOST_CHARACTERS = 2048, 1000


class Embedder(Protocol):
    name: str
    """Differs between embedders whose results must not be mixed."""
    topic_columns: slice
    """The part of an embedding that depends most on a text's meaning, and least on its wording."""

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width] in float32, for one text or more."""


def embedder_of(engine: Engine[Any], settings: Settings) -> Embedder:
    return HashedWords() if FAMILIES[engine.backbone.pin.family].writes else BareEncoder(engine, settings)


def joined(text: str, pair: str | None) -> str:
    """A pair is embedded as one text."""
    return text if pair is None else f"{text}\n{pair}"


class BareEncoder:
    """An encoder's pooled states after a third, two thirds and all of its layers, side by side."""

    def __init__(self, engine: Engine[Any], settings: Settings) -> None:
        self.model = model = engine.backbone
        limit = min(MOST_TOKENS, token_limit(model.pin, settings))
        self.tokenizer = load_tokenizer(model.pin, limit, settings.encoder.text_prefix)
        self.name = f"{engine.name}-{limit}"
        self._in_torch = engine.name == "torch"
        self.topic_columns = slice(2 * (model if self._in_torch else model.session).width, None)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        found: dict[int, np.ndarray] = {}
        for batch, states in self._read(self.tokenizer.texts([texts])):
            layers = [-(-len(states[0]) * third // 3) - 1 for third in (1, 2, 3)]
            found.update(zip(batch, (own[layers].ravel() for own in states), strict=True))
        return np.stack([found[row] for row in range(len(texts))]).astype(np.float32)

    def _read(self, texts: Sequence[Any]) -> list[tuple[Sequence[int], list[np.ndarray]]]:
        if not self._in_torch:
            return [*self.model.read_all([self.model.session.no_prompt] * len(texts), texts)]
        import torch

        from qtuning.models.backbone import no_prompt
        from qtuning.models.device import device_faults

        with torch.no_grad(), device_faults(self.model.device, blames_task=False):
            batches = self.model.read_all([no_prompt(self.model)] * len(texts), texts)
            return [(batch, [own.cpu().numpy() for own in states]) for batch, states in batches]


class HashedWords:
    """For a model that writes, which has no pooled states: a text's words and their pieces, hashed into buckets."""

    name, topic_columns = "words", slice(None)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        found = np.zeros((len(texts), BUCKETS), np.float32)
        for row, text in zip(found, texts, strict=True):
            words = [f" {word} " for word in words_of(text[:MOST_CHARACTERS])]
            for piece in {*words, *(word[start : start + 4] for word in words for start in range(len(word) - 3))}:
                sign, bucket = divmod(zlib.crc32(piece.encode()) % (2 * BUCKETS), BUCKETS)
                row[bucket] += 2 * sign - 1
        return found / np.linalg.norm(found, axis=1, keepdims=True).clip(min=1e-6)
