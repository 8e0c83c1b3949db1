"""Batches for prediction: rows of like length together, and a bounded amount of work in each."""

from collections.abc import Sequence

BATCH_TOKENS = 2048
BATCH_ROWS = 64


def length_sorted_batches(lengths: Sequence[int], tokens: int = BATCH_TOKENS) -> list[list[int]]:
    """Row numbers. Padded to its longest row, a batch has at most `tokens` places, or is a single row."""
    batches: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or len(batches[-1]) == BATCH_ROWS or (len(batches[-1]) + 1) * lengths[row] > tokens:
            batches.append([])
        batches[-1].append(row)
    return batches
