"""fastText's lines: a text, with each of its labels as a word that begins with `__label__`."""

import re
from collections.abc import Iterator
from itertools import islice

from qtuning.tasks.formats.text import TextFile
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Row, Sheet

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def read_fasttext(file: TextFile, options: ReadOptions) -> dict[str, Sheet] | None:
    head = [bool(_LABEL.search(line)) for line in islice(filter(str.strip, file.pieces()), 50)]
    if not head[0] or 2 * sum(head) <= len(head) or options.text not in (None, "text"):
        return None

    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), 1):
            yield number, {"text": _LABEL.sub("", line).strip(), "label": _LABEL.findall(line)} if line.strip() else {}

    return {"train": Sheet(file.name, ["text", "label"], rows, "line", notes=file.notes)}
