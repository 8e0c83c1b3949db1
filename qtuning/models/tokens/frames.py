"""How a generative model's rows become tokens, and how they fit its positions. Nothing here imports torch.

| model        | input for a label or a target                 | input for plain text |
|--------------|-----------------------------------------------|----------------------|
| T5           | text, end, [pair, end]                        | prefix, end          |
| decoder-only | [begin], text, [newline, pair], ANSWER_MARKER | begin, prefix        |
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
from tokenizers import Tokenizer

from qtuning.errors import SettingError
from qtuning.models.families import FAMILIES
from qtuning.models.pins import model_file, read_config
from qtuning.models.tokens.limits import SMALLEST_ROOM, full_prompt_rows, shared_positions
from qtuning.models.tokens.tokenizer import CHARACTERS_PER_TOKEN
from qtuning.records import ModelPin
from qtuning.settings.method import MethodSettings
from qtuning.tasks.kinds import kind_of

ANSWER_MARKER = "\nAnswer:"
"""Tells a decoder-only model where the input ends."""
_CHUNK_ROWS = 1024


class Row(NamedTuple):
    """One row as tokens, before it is cut to the room that a prompt leaves."""

    text: list[int]
    pair: list[int] | None = None
    truth: Sequence[int] = ()
    """The tokens of its label or target, the end token included."""


class Framing:
    """A generative model's tokenizer and input format. It never changes, so threads may share it."""

    def __init__(self, pin: ModelPin) -> None:
        config = read_config(pin)
        self.model = pin.id
        self.positions = shared_positions(config) or math.inf
        self.tokenizer = Tokenizer.from_file(str(model_file(pin, "tokenizer.json")))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # An "<|endoftext|>" that a user typed is text.
        ends = config["eos_token_id"]
        self.ends: list[int] = ends if isinstance(ends, list) else [ends]
        self.end = self.ends[0]
        self.space = ""
        self.opening: list[int] = []
        self.between = self.closing = self.plain_closing = [self.end]
        self.plain_opening: list[int] = []
        if FAMILIES[pin.family].one_sequence:
            self.space = " "
            begin = self.end if config.get("bos_token_id") is None else config["bos_token_id"]
            self.opening = [begin] if self.tokenizer.encode("").ids[:1] == [begin] else []
            self.between, self.closing = self.words(["\n", ANSWER_MARKER], SMALLEST_ROOM)
            self.plain_opening, self.plain_closing = [begin], []

    def words(self, texts: Sequence[str], limit: int) -> list[list[int]]:
        """At most `limit` + 1 ids for each text, so that one which is too long can be told from one that fits."""
        texts = [text[: (limit + 1) * CHARACTERS_PER_TOKEN] for text in texts]
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [self._without_ends(encoding.ids)[: limit + 1] for encoding in encodings]

    def last_words(self, text: str, limit: int) -> list[int]:
        ids = self.tokenizer.encode(text[-limit * CHARACTERS_PER_TOKEN :], add_special_tokens=False).ids
        return self._without_ends(ids)[-limit:]

    def answers(self, texts: Sequence[str], limit: int) -> list[list[int]]:
        """Labels or targets. Behind the marker they start with a space, as the same words do in a text."""
        return self.words([self.space + text for text in texts], limit)

    def ended(self, ids: list[int], limit: int) -> list[int]:
        """At most `limit` tokens. A text that was cut does not end there, so it gets no end token."""
        return [*ids, self.end][:limit]

    def spell(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True)

    def rows(self, table: pa.Table, limit: int) -> list[Row]:
        texts = self.words(table["text"].to_pylist(), limit)
        if "text_pair" not in table.column_names:
            return [Row(text) for text in texts]
        return [Row(*pair) for pair in zip(texts, self.words(table["text_pair"].to_pylist(), limit), strict=True)]

    def frame(self, row: Row, room: int) -> list[int]:
        """At most `room` tokens. The longer text of a pair is cut first, so some of both stays."""
        room = max(room - self._frame_size(row), 0)
        if row.pair is None:
            return [*self.opening, *row.text[:room], *self.closing]
        text = row.text[: max(room - len(row.pair), room // 2)]
        return [*self.opening, *text, *self.between, *row.pair[: room - len(text)], *self.closing]

    def frame_plain(self, prefix: Sequence[int], room: int) -> list[int]:
        """At most `room` tokens. What is to be continued loses its start, not its end."""
        return [*self.plain_opening, *prefix[max(len(prefix) - room + 1, 0) :], *self.plain_closing]

    def input_room(self, max_tokens: int, prompt_rows: int, max_output: int) -> int:
        """The tokens that an input may have, between a prompt and the longest output."""
        room = self.positions - prompt_rows - max_output
        if room < SMALLEST_ROOM // 2:
            raise SettingError(
                f"{self.model} has {self.positions} positions, and a prompt of {prompt_rows} rows leaves too few for "
                "this task. Lower queue.size, with a queue.eviction other than none."
            )
        return int(min(max_tokens, room))

    def output_limit(self, settings: MethodSettings) -> int:
        """The most tokens of a label or a target: it leaves the input half of what a full queue leaves."""
        return int(min(settings.train.max_tokens, (self.positions - full_prompt_rows(settings)) / 2))

    def column_words(self, table: pa.Table, column: str, limit: int) -> Iterator[tuple[str, list[int]]]:
        """Each text of a column with its `answers` ids, however many rows there are."""
        for start in range(0, len(table), _CHUNK_ROWS):
            texts = table[column].slice(start, _CHUNK_ROWS).to_pylist()
            yield from zip(texts, self.answers(texts, limit), strict=True)

    def count_cut(self, table: pa.Table, settings: MethodSettings) -> int:
        """The rows that lose some of their input or target behind a full queue."""
        limit, kind = self.output_limit(settings), kind_of(table.column_names)
        lengths = [len(ids) for _, ids in self.column_words(table, kind.truth, limit)]
        if kind.is_plain:
            return sum(length > limit for length in lengths)
        longest = output_length(max(lengths, default=0), limit)
        room = self.input_room(settings.train.max_tokens, full_prompt_rows(settings), longest)
        chunks = (table.slice(start, _CHUNK_ROWS) for start in range(0, len(table), _CHUNK_ROWS))
        rows = (row for chunk in chunks for row in self.rows(chunk, room))
        sizes = (len(row.text) + len(row.pair or ()) + self._frame_size(row) for row in rows)
        return sum(size > room or length > limit for size, length in zip(sizes, lengths, strict=True))

    def _frame_size(self, row: Row) -> int:
        return len(self.opening) + len(self.closing) + (0 if row.pair is None else len(self.between))

    def _without_ends(self, ids: list[int]) -> list[int]:
        """T5's vocabulary has "</s>" as an ordinary piece too, and a user's text must not end a sequence."""
        return [token for token in ids if token not in self.ends]


def output_length(longest: int, limit: int) -> int:
    """An output may be half as long again as the longest target in training, and a few tokens more."""
    return min(limit, longest * 3 // 2 + 4)


@lru_cache(maxsize=4)
def load_framing(pin: ModelPin) -> Framing:
    return Framing(pin)
