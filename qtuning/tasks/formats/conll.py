"""CoNLL's columns: a line for each token and its tag, and a blank line after each sentence."""

from collections.abc import Iterator
from itertools import groupby, islice
from statistics import mode

from qtuning.tasks.entities.tags import OUTSIDE, are_tags, is_tag, tagged_spans
from qtuning.tasks.formats.text import TextFile
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Row, Sheet

_HEAD_LINES = 2000


def read_conll(file: TextFile, options: ReadOptions) -> dict[str, Sheet] | None:
    """The tags are in the last column that has any, or in the one that `--entities` numbers."""
    if (
        options.entities == ""
        or options.label is not None
        or options.target is not None
        or options.text not in (None, "text")
    ):
        return None
    head = [fields for line in islice(file.pieces(), _HEAD_LINES) if (fields := _fields(line))]
    width = mode(map(len, head)) if head else 0
    regular = [fields for fields in head if len(fields) == width]
    if width < 2 or len(regular) < 0.9 * len(head):
        return None
    columns = list(zip(*regular, strict=True))
    tagged = [place for place, cells in enumerate(columns) if are_tags(cells) or {*cells[1:]} == {OUTSIDE}]
    others = [place for place in range(width) if place not in tagged]
    if not tagged or not others:
        return None
    word = next((place for place in others if not all(map(str.isdecimal, columns[place][1:]))), others[0])
    if any(" " in cell for cell in columns[word]) or not (is_tag(regular[0][tagged[-1]]) or width == 2):
        return None  # These are texts with labels, or a table with a header.
    chosen = int(options.entities) - 1 if (options.entities or "").isdecimal() and options.entities else -1
    tag, name = (chosen, str(chosen + 1)) if chosen in tagged else (tagged[-1], "entities")
    header = None if is_tag(regular[0][tag]) else regular[0]

    def rows() -> Iterator[Row]:
        numbered = ((number, _fields(line)) for number, line in enumerate(file.lines(), 1))
        for is_sentence, group in groupby(numbered, key=lambda line: bool(line[1]) and line[1] != header):
            if is_sentence:
                lines = list(group)
                bad = next((n for n, fields in lines if len(fields) != width or not is_tag(fields[tag])), None)
                if bad:
                    yield bad, Fault(f"it does not have {width} columns with a tag in column {tag + 1}", "Correct it")
                else:
                    tokens, tags = ([fields[place] for _, fields in lines] for place in (word, tag))
                    yield lines[0][0], {"text": (text := " ".join(tokens)), name: tagged_spans(text, tokens, tags)}

    return {"train": Sheet(file.name, ["text", name], rows, "line", notes=file.notes)}


def _fields(line: str) -> list[str]:
    """A comment or the start of a document has none. `#` may also be a token, and then its line has a tag."""
    fields = [field.strip() for field in line.strip().split("\t" if "\t" in line.strip() else None)]
    is_comment = line.startswith("#") and not any(map(is_tag, fields[1:]))
    return [] if is_comment or fields[:1] == ["-DOCSTART-"] else fields
