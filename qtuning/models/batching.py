"""Runs an encoder over any number of texts, in batches, on either engine. Nothing here imports torch."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from qtuning.models.tokens.limits import BATCH_TOKENS, length_sorted_batches
from qtuning.models.tokens.text import Text
from qtuning.records import Answer

MAX_COPIES = 16
"""So many copies of one text stay in one batch, whatever its size, since they share the first layers."""

States = Any
"""What the model gives for one piece of a text, as a tensor or an array: see `Encoder.read`."""
ReadAll = Callable[[Sequence[Any], Sequence[Text]], Iterable[tuple[Sequence[int], Sequence[States]]]]
"""From a prompt for each text, and the texts, to each batch's indices and states."""


class StateReader(Protocol):
    def answers(self, texts: Sequence[Text], states: Sequence[Sequence[States]]) -> list[Answer]:
        """`states` has those of each piece of each text."""


def batches_with_copies(texts: Sequence[Text], lengths: Sequence[int], tokens: int = BATCH_TOKENS) -> list[list[int]]:
    """Indices, sorted by length, with the copies of a text together."""
    copies: dict[Hashable, list[int]] = defaultdict(list)
    for index, text in enumerate(texts):
        copies[text.key].append(index)
    groups = [own[start : start + MAX_COPIES] for own in copies.values() for start in range(0, len(own), MAX_COPIES)]
    longest = [max(lengths[index] for index in group) for group in groups]
    batches = length_sorted_batches(longest, tokens, list(map(len, groups)))
    return [[index for group in batch for index in groups[group]] for batch in batches]


def read_pieces(read_all: ReadAll, prompts: Sequence[Any], texts: Sequence[Text]) -> Iterator[dict[int, list[States]]]:
    """After each batch, the states of the texts whose pieces have now all been read, by the texts' indices."""
    owners = [owner for owner, text in enumerate(texts) for _ in text.pieces]
    waiting: dict[int, dict[int, States]] = defaultdict(dict)
    pieces = [piece for text in texts for piece in text.pieces]
    for batch, states in read_all([prompts[owner] for owner in owners], pieces):
        done = {}
        for index, own in zip(batch, states, strict=True):
            owner = owners[index]
            waiting[owner][index] = own
            if len(waiting[owner]) > len(texts[owner].further):
                done[owner] = [found for _, found in sorted(waiting.pop(owner).items())]
        if done:
            yield done


def answer_rows(read_all: ReadAll, rows: Sequence[tuple[StateReader, Any, Text]]) -> list[Answer]:
    """Answers rows in order. Each is a readout, a prepared prompt and a text. Different tasks share batches."""
    answers: dict[int, Answer] = {}
    for done in read_pieces(read_all, [prompt for _, prompt, _ in rows], [text for _, _, text in rows]):
        by_reader: dict[StateReader, list[int]] = defaultdict(list)
        for row in done:
            by_reader[rows[row][0]].append(row)
        for reader, own in by_reader.items():
            found = reader.answers([rows[row][2] for row in own], [done[row] for row in own])
            answers.update(zip(own, found, strict=True))
    return [answers[row] for row in range(len(rows))]
