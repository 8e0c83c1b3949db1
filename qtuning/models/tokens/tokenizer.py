"""Turns texts and text pairs into token ids, cut to a limit. Nothing here imports torch."""

from functools import lru_cache

import pyarrow as pa
from tokenizers import Encoding, Tokenizer

from qtuning.models.pins import model_file
from qtuning.records import ModelPin

CHARACTERS_PER_TOKEN = 16
"""A text is cut to this many characters for each allowed token first, so that a huge one costs no more."""


class CuttingTokenizer:
    """Cuts the longer text of a pair first, so some of both stays. It never changes, so threads may share it."""

    def __init__(self, tokenizer: Tokenizer, limit: int, text_prefix: str = "") -> None:
        self.lead = text_prefix + " " * (text_prefix[-1:].strip() != "")
        tokenizer.no_padding()
        tokenizer.enable_truncation(limit, strategy="longest_first")
        tokenizer.encode_special_tokens = True  # A "[SEP]" that a user typed is text.
        self.tokenizer = tokenizer
        self.characters = limit * CHARACTERS_PER_TOKEN

    def encode(self, table: pa.Table) -> list[Encoding]:
        """Each row's `text`, and its `text_pair` if there is one, with the model's special tokens."""
        columns = [[text[: self.characters] for text in column] for column in _text_columns(table)]
        columns[0] = [self.lead + text for text in columns[0]]
        return self.tokenizer.encode_batch(columns[0] if len(columns) == 1 else list(zip(*columns, strict=True)))

    def count_cut(self, table: pa.Table) -> int:
        cut = 0
        for start in range(0, len(table), 1024):
            rows = table.slice(start, 1024)
            for encoding, *texts in zip(self.encode(rows), *_text_columns(rows), strict=True):
                cut += bool(encoding.overflowing) or max(map(len, texts)) > self.characters
        return cut


@lru_cache(maxsize=8)
def load_tokenizer(pin: ModelPin, limit: int, text_prefix: str = "") -> CuttingTokenizer:
    return CuttingTokenizer(Tokenizer.from_file(str(model_file(pin, "tokenizer.json"))), limit, text_prefix)


def _text_columns(table: pa.Table) -> list[list[str]]:
    return [table[name].to_pylist() for name in ("text", "text_pair") if name in table.column_names]
