"""fastText's lines: a text, with each of its labels as a word that begins with `__label__`."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from qtuning.tasks.formats.text import TextFile
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Row, Sheet

_AS_WRITTEN = re.compile(r"(?<!\S)__label__(\S+)\s*")
_LABEL = re.compile(r"(?:(?<!\S)|[,;]|(?<=[,;]))__label__(\S+?)(?:[,;](?=__label__)|(?:\s*[,;])?(?:\s+|$))")
"""A comma or a semicolon beside a label only sets it apart, and belongs to neither the label nor the text."""
_COMMA = Fault(
    "a label has a comma in it",
    "Put a space after each label, pass --label-separator ',' to split it or --label-separator '' to keep it",
)


def read_fasttext(file: TextFile, options: ReadOptions) -> dict[str, Sheet] | None:
    head = [bool(_LABEL.search(line)) for line in islice(filter(str.strip, file.pieces()), 50)]
    if not head[0] or 2 * sum(head) <= len(head) or options.text not in (None, "text"):
        return None

    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), 1):
            yield number, _row(line, options.label_separator) if line.strip() else {}

    return {"train": Sheet(file.name, ["text", "label"], rows, "line", notes=file.notes)}


def _row(line: str, separator: str | None) -> dict[str, Any] | Fault:
    pattern = _AS_WRITTEN if separator == "" else _LABEL
    labels = pattern.findall(line)
    if separator:
        labels = [part for label in labels for part in label.split(separator)]
    elif separator is None and any("," in label for label in labels):
        return _COMMA
    return {"text": pattern.sub("", line).strip(), "label": labels}
