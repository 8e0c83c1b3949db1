"""Texts of which a model's tokenizer knows too little."""

import json
from functools import lru_cache

import pyarrow as pa
from tokenizers import Tokenizer

from qtuning.models.pins import model_file
from qtuning.records import ModelPin

SAMPLE_ROWS, SAMPLE_CHARACTERS = 1000, 1000


def unreadable_share(pin: ModelPin, table: pa.Table) -> float:
    """The share of a sample of the rows with a text whose characters mostly become the unknown token."""
    tokenizer, unknown = _tokenizer(pin)
    if unknown is None or not len(table):
        return 0.0
    sample = table.take(list(range(0, len(table), max(1, len(table) // SAMPLE_ROWS))))
    lost = set()
    for name in {"text", "text_pair", "target"} & set(sample.column_names):
        texts = [text[:SAMPLE_CHARACTERS] for text in sample[name].to_pylist()]
        for row, encoding in enumerate(tokenizer.encode_batch(texts, add_special_tokens=False)):
            lengths = [end - start for start, end in encoding.offsets]
            if 2 * sum(n for n, token in zip(lengths, encoding.ids, strict=True) if token == unknown) > sum(lengths):
                lost.add(row)
    return len(lost) / len(sample)


@lru_cache(maxsize=2)
def _tokenizer(pin: ModelPin) -> tuple[Tokenizer, int | None]:
    """A tokenizer that works on bytes has no unknown token."""
    text = model_file(pin, "tokenizer.json").read_text("utf-8")
    tokenizer, model = Tokenizer.from_str(text), json.loads(text)["model"]
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer, tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
