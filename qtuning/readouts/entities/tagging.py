"""From a text to its words, and from the words' scores to entities, by a linear-chain CRF over BIO tags.

Tag 0 is outside any entity. Label n begins with tag 2n + 1, and goes on with tag 2n + 2.
This file imports nothing but numpy, because an ONNX export holds a copy of it.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

Span = tuple[int, int]

SHAPES = 5
"""A word's shape is whether it is capitalised, in capitals, a number, a symbol, or joined to the word before."""
_WORD = re.compile("a[am]*|0+|[^ ]m*")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


class Window(NamedTuple):
    """One input of the model."""

    ids: list[int]
    spans: tuple[Span, ...]
    """The tokens of each word that this window answers for."""


class Words(NamedTuple):
    text: str
    spans: list[Span]
    """The characters of each word."""
    windows: list[Window]


def split_words(text: str, encoding: Any, window: int, subwords: bool) -> Words:
    """A word is a run of letters, a run of digits, or one other character. With `subwords` each token ends one too.

    `encoding` is the text's, from the tokenizer. A text of more than `window` tokens is read in windows that overlap,
    so that each word has context on both sides.
    """
    own = [place for place, owner in enumerate(encoding.sequence_ids) if owner is not None]
    ids, offsets = encoding.ids, encoding.offsets
    starts, ends = [offsets[place][0] for place in own], [offsets[place][1] for place in own]
    spans, tokens = [], []
    for match in _WORD.finditer("".join(map(_character_class, text[: ends[-1] if ends else 0]))):
        start, end = match.span()
        inner = starts[bisect_right(starts, start) : bisect_left(starts, end)] if subwords else []
        cuts = sorted({start, *inner, end})
        for span in pairwise(cuts):
            first, last = bisect_right(ends, span[0]), bisect_left(starts, span[1])
            if first < last:  # The tokenizer drops some characters, such as control codes.
                spans.append(span)
                tokens.append((first, last))
    if not spans:
        return Words(text, [], [Window(ids[:window], ((0, 1),))])
    front, body, back = ids[: own[0]], ids[own[0] : own[-1] + 1], ids[own[-1] + 1 :]
    room, windows, done = window - len(front) - len(back), [], 0
    margin = room // 8
    while done < len(tokens):
        left = max(0, min(tokens[done][0] - margin, len(body) - room))
        right = min(left + room, len(body))
        taken = bisect_right(tokens, right if right == len(body) else right - margin, key=lambda span: span[1])
        shift, inside = len(front) - left, tokens[done : (done := max(taken, done + 1))]
        placed = tuple((first + shift, min(last, right) + shift) for first, last in inside)
        windows.append(Window([*front, *body[left:right], *back], placed))
    return Words(text, spans, windows)


def word_shapes(words: Words) -> np.ndarray:
    """[words, SHAPES]. An uncased model cannot see capitals, which often mark a name."""
    shapes = []
    for start, end in words.spans:
        word, joined = words.text[start:end], start > 0 and not words.text[start - 1].isspace()
        capitalised, capitals = word[0].isupper() and start > 0, word.isupper() and len(word) > 1
        shapes.append((capitalised, capitals, word.isdigit(), not word[0].isalnum(), joined))
    return np.array(shapes, np.float32).reshape(-1, SHAPES)


class Decoder:
    def __init__(self, labels: Sequence[str], shape_weight: Any, bias: Any, transitions: Any) -> None:
        """A word has three scores for each tag: of its own, for the word after it, and for the word before it.

        `shape_weight` is [3 * tags, SHAPES] and `bias` is [3 * tags]. `transitions` [tags, tags] scores each tag after
        each other one. A text begins as if after tag 0.
        """
        self.labels, self.shape_weight, self.bias = labels, np.asarray(shape_weight), np.asarray(bias)
        self.transitions = np.asarray(transitions, np.float64)
        self.factors = np.exp(self.transitions)

    def entities(self, words: Words, scores: np.ndarray) -> list[dict[str, Any]]:
        """The likeliest entities. `scores` [words, 3 * tags] are the head's weights times the words' hidden states."""
        if not words.spans:
            return []
        own, forward, backward = np.split(scores + word_shapes(words) @ self.shape_weight.T + self.bias, 3, axis=1)
        emissions = own.astype(np.float64)
        emissions[1:] += forward[:-1]
        emissions[:-1] += backward[1:]
        tags, found = self._best_tags(emissions), []
        if not any(tags):
            return []
        weights, before, after = self._forward_backward(emissions)
        for first, last in entity_spans(tags):
            begin, start, end = tags[first], words.spans[first][0], words.spans[last - 1][1]
            steps = (self.factors[tags[n - 1], tags[n]] * weights[n, tags[n]] for n in range(first + 1, last))
            ending = after[last - 1, tags[last - 1]]
            if last < len(tags):  # Less the paths on which the entity goes on.
                ending -= self.factors[tags[last - 1], begin + 1] * weights[last, begin + 1] * after[last, begin + 1]
            probability = float(np.clip(before[first, begin] * np.prod([*steps]) * ending, 0, 1))
            label, text = self.labels[begin // 2], words.text[start:end]
            found.append({"start": start, "end": end, "label": label, "text": text, "probability": probability})
        return found

    def _best_tags(self, emissions: np.ndarray) -> list[int]:
        """The Viterbi algorithm."""
        best, pointers = self.transitions[0] + emissions[0], []
        for scores in emissions[1:]:
            paths = best[:, None] + self.transitions
            pointers.append(paths.argmax(axis=0))
            best = paths.max(axis=0) + scores
        tags = [int(best.argmax())]
        for pointer in reversed(pointers):
            tags.append(int(pointer[tags[-1]]))
        return tags[::-1]

    def _forward_backward(self, emissions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each [words, tags]: the emissions' scaled exponentials, and the forward and backward messages.

        They are scaled so that the product of the two messages is each tag's marginal probability.
        """
        weights = np.exp(np.maximum(emissions - emissions.max(axis=1, keepdims=True), -200))
        before, after, incoming = np.empty_like(weights), np.ones_like(weights), self.factors[0]
        for place in range(len(weights)):
            weights[place] /= incoming @ weights[place]
            before[place] = incoming * weights[place]
            incoming = before[place] @ self.factors
        for place in range(len(weights) - 1, 0, -1):
            after[place - 1] = self.factors @ (weights[place] * after[place])
        return weights, before, after


def entity_spans(tags: Sequence[int]) -> list[Span]:
    """The first word of each entity, and the one after its last."""
    spans: list[Span] = []
    for place, tag in enumerate(tags):
        if tag % 2:
            spans.append((place, place + 1))
        elif tag:
            spans[-1] = spans[-1][0], place + 1
    return spans


@lru_cache(maxsize=4096)
def _character_class(character: str) -> str:
    """`a` for a letter, `0` for a digit, `m` for a combining mark, a space for white space, and `x` for the rest.

    In a script without spaces, each letter is a word.
    """
    category = unicodedata.category(character)[0]
    if category == "L":
        return "x" if _UNSPACED.match(character) else "a"
    return {"N": "0", "M": "m"}.get(category, " " if character.isspace() else "x")
