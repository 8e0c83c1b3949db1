"""Twins are rows whose texts differ only by case, spacing, Unicode form or the punctuation at their ends.

They share a split and a fold, and a test row with a twin in training counts in no score. A correction or an erasure
means the stricter `fingerprints`, under which punctuation counts.
"""

import hashlib
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa


def plain_form(text: str) -> str:
    """A text without its case, spacing and Unicode form. Texts that share it count as the same."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fingerprints(table: pa.Table, seed: int = 0) -> np.ndarray:
    """A 64-bit hash of each row's texts in their plain form. The seed decides the order of the hashes."""
    return _hashes(table, seed, plain_form)


def twin_keys(table: pa.Table, seed: int = 0) -> np.ndarray:
    """A 64-bit hash for each row that is equal for twins. Pairs are twins if both of their texts are."""
    return _hashes(table, seed, _twin_form)


def without_twins(table: pa.Table, *seen: pa.Table) -> pa.Table:
    """The rows of `table` that have no twin in any of the `seen` tables."""
    return table.filter(pa.array(~np.isin(twin_keys(table), np.concatenate([twin_keys(one) for one in seen]))))


def _twin_form(text: str) -> str:
    """A text of nothing but punctuation keeps it."""
    plain = plain_form(text)
    start, end = 0, len(plain)
    while start < end and _is_trim(plain[start]):
        start += 1
    while start < end and _is_trim(plain[end - 1]):
        end -= 1
    return plain[start:end] or plain


def _is_trim(character: str) -> bool:
    return character == " " or unicodedata.category(character).startswith("P")


def _hashes(table: pa.Table, seed: int, form: Callable[[str], str]) -> np.ndarray:
    hashes = bytearray()
    inputs = table.select([column for column in ("text", "text_pair") if column in table.column_names])
    for batch in inputs.to_batches(8192):
        for texts in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            hashes += hashlib.blake2b("\n".join((str(seed), *map(form, texts))).encode(), digest_size=8).digest()
    return np.frombuffer(hashes, dtype="<u8")
