"""Turns texts and text pairs into token ids, cut to a limit. Nothing here imports torch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from tokenizers import Encoding, Tokenizer, pre_tokenizers, processors

from qtuning.errors import SettingError
from qtuning.models.pins import model_file
from qtuning.models.tokens.pieces import LIMIT_PER_TOKEN, split_text
from qtuning.models.tokens.text import Text
from qtuning.records import ModelPin

if TYPE_CHECKING:
    import pyarrow as pa

CHARACTERS_PER_TOKEN = 16
"""A text is cut to this many characters for each allowed token first, so that a huge one costs no more."""


class CuttingTokenizer:
    """Cuts the longer text of a pair first, so some of both stays. It never changes, so threads may share it."""

    def __init__(self, tokenizer: Tokenizer, limit: int, text_prefix: str = "") -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # A "[SEP]" that a user typed is text.
        if text_prefix.strip():
            _lead_with(tokenizer, text_prefix.strip())
            if tokenizer.num_special_tokens_to_add(True) + 2 > limit:
                raise SettingError(f"encoder.text_prefix leaves a text none of its {limit} tokens. Shorten it.")
        tokenizer.enable_truncation(limit, strategy="longest_first")
        self.tokenizer = tokenizer
        self.characters = limit * CHARACTERS_PER_TOKEN
        self.characters_in_pieces = limit * LIMIT_PER_TOKEN

    def encode(self, table: pa.Table) -> list[Encoding]:
        """Each row's `text`, and its `text_pair` if there is one, with the model's special tokens."""
        return self.encode_columns(text_columns(table))

    def encode_columns(self, columns: Sequence[Sequence[str]]) -> list[Encoding]:
        cut = [[text[: self.characters] for text in column] for column in columns]
        return self.tokenizer.encode_batch(cut[0] if len(cut) == 1 else list(zip(*cut, strict=True)))

    def texts(self, columns: Sequence[Sequence[str]], pieces: Sequence[int] | None = None) -> list[Text]:
        """From the texts, and the second texts of pairs, to what an encoder reads.

        With `pieces`, the arguments of `split_text`, single texts are split. Otherwise each row is cut to one piece.
        """
        if pieces is not None:
            return self._in_pieces(columns[0], *pieces)
        return [
            _as_text(one, len(row) > 1)._replace(cut=self.is_cut(one, row))
            for one, *row in zip(self.encode_columns(columns), *columns, strict=True)
        ]

    def _in_pieces(self, texts: Sequence[str], longest: int, size: int) -> list[Text]:
        """A piece that has too many tokens overflows into further ones."""
        split = [split_text(text[: self.characters_in_pieces], longest, size) for text in texts]
        encodings, found = iter(self.tokenizer.encode_batch([piece for own in split for piece in own])), []
        for text, own in zip(texts, split, strict=True):
            parts = (part for one in islice(encodings, len(own)) for part in (one, *one.overflowing))
            first, *further = (_as_text(part, paired=False) for part in parts)
            by_topic, cut = bool(further) and len(text) > longest, len(text) > self.characters_in_pieces
            found.append(first._replace(further=tuple(further), by_topic=by_topic, cut=cut))
        return found

    def is_cut(self, encoding: Encoding, row: Sequence[str]) -> bool:
        """Whether this encoding of a text or pair lacks some of it."""
        return bool(encoding.overflowing) or max(map(len, row)) > self.characters

    def count_cut(self, table: pa.Table) -> int:
        """The rows that a task which is learned now would not read to their end."""
        if "text_pair" not in table.column_names:
            return sum(len(text.as_py()) > self.characters_in_pieces for text in table["text"])
        cut = 0
        for start in range(0, len(table), 1024):
            rows = table.slice(start, 1024)
            for encoding, *texts in zip(self.encode(rows), *text_columns(rows), strict=True):
                cut += self.is_cut(encoding, texts)
        return cut


@lru_cache(maxsize=8)
def load_tokenizer(pin: ModelPin, limit: int, text_prefix: str = "") -> CuttingTokenizer:
    return CuttingTokenizer(Tokenizer.from_file(str(model_file(pin, "tokenizer.json"))), limit, text_prefix)


def first_start(encoding: Encoding) -> int:
    """Where the text's own tokens begin, behind the special tokens and the text prefix."""
    return next((place for place, owner in enumerate(encoding.sequence_ids) if owner is not None), len(encoding) - 1)


def second_start(encoding: Encoding) -> int:
    """Where the second text of a pair begins. One with no tokens is left with the closing one."""
    owners = encoding.sequence_ids
    return owners.index(1) if 1 in owners else len(owners) - 1


def _as_text(encoding: Encoding, paired: bool) -> Text:
    return Text(
        encoding.ids, encoding.type_ids, second=second_start(encoding) if paired else 0, first=first_start(encoding)
    )


def _lead_with(tokenizer: Tokenizer, words: str) -> None:
    """Puts the words among the special tokens, so that they are never cut and an exported tokenizer adds them too."""
    lead = tokenizer.encode(words, add_special_tokens=False).ids
    frames, used = [], set(lead)
    for probe in (tokenizer.encode("a"), tokenizer.encode("a", "a")):
        pieces = []
        for place, (token, segment, owner) in enumerate(
            zip(probe.ids, probe.type_ids, probe.sequence_ids, strict=True)
        ):
            if owner is None:
                used.add(token)
                pieces.append(f"t{token}:{segment}")
            elif owner not in probe.sequence_ids[:place]:
                pieces += [f"t{word}:{segment}" for word in lead if owner == 0] + [f"${'AB'[owner]}:{segment}"]
        frames.append(pieces)
    named = [{"id": f"t{token}", "ids": [token], "tokens": [tokenizer.id_to_token(token)]} for token in sorted(used)]
    tokenizer.post_processor = processors.TemplateProcessing(single=frames[0], pair=frames[1], special_tokens=named)
    if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):  # The space between the words and the text.
        tokenizer.pre_tokenizer.add_prefix_space = True


def text_columns(table: pa.Table) -> list[list[str]]:
    return [table[name].to_pylist() for name in ("text", "text_pair") if name in table.column_names]
