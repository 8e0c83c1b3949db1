"""Splits a message into pieces that are about as long as a task's rows. Nothing here imports torch.

A question behind a greeting or a legal notice is then read on its own, as the training rows were.
"""

import re
from collections.abc import Sequence

import numpy as np

LIMIT_PER_TOKEN = 64
"""A text that is read in pieces is cut after this many characters for each of `train.max_tokens`."""
SMALLEST_PIECE, LONG_ROW = 24, 200
"""In characters. Beside a longer row, a greeting and a signature hardly count."""


def piece_sizes(lengths: Sequence[int]) -> tuple[int, int]:
    """From the training texts' lengths to the arguments of `split_text`.

    Where the rows are long, only a text that is clearly longer is split, so the others are read as training read them.
    """
    median, high = np.quantile(lengths, (0.5, 0.95)).clip(min=SMALLEST_PIECE)
    return int(1.25 * high if median > LONG_ROW else median), int(median)


def split_text(text: str, longest: int, size: int) -> list[str]:
    """Runs of whole sentences or lines. Each has at most `size` characters, unless it is a single one.

    A single line of ordinary length stays whole, since its sentences belong together. A short line, such as a
    greeting, ends its piece, but a long one may only have been wrapped. In a text of hundreds of lines none does, to
    bound the cost.
    """
    if len(text) <= longest or (len(text) <= min(4 * size, 400) and "\n" not in text.strip()):
        return [text]
    pieces, wrapped = [""], 50 if text.count("\n") < 256 else 0
    for sentence in re.split(r"(?<=[.!?]\s)|(?<=[\n\u3002\uff01\uff1f])", text):
        ended = pieces[-1].endswith("\n") and len(pieces[-1].rsplit("\n", 2)[-2]) < wrapped
        if pieces[-1].strip() and sentence.strip() and (ended or len(pieces[-1] + sentence) > size):
            pieces.append("")
        pieces[-1] += sentence
    return pieces
