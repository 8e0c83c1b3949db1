"""CSV, TSV and their relatives, and `.txt` files with one text a line."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.columns import roles_named
from qtuning.tasks.formats.grid import (
    TITLE_ROWS,
    Cells,
    find_header,
    grid_sheet,
    likely_header,
    numbered_header,
    title_note,
)
from qtuning.tasks.formats.text import TextFile
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Sheet

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
"""The separator of a file with one column. It never occurs, so a comma in a text stays part of the text."""
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_LONE_RETURN, _ITS_STAND_IN = re.compile(r"\r(?!\r*\n?\Z)"), "\udbff"
"""The csv module would end a row at a lone carriage return, so it is swapped for a surrogate while a row is parsed."""


def read_delimited(file: TextFile, options: ReadOptions) -> Sheet:
    lines = list(islice(file.lines(), TITLE_ROWS))
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    if options.no_header:
        return _without_header(file, options)
    head = [_rough_cells(line, _SEPARATORS) for line in lines]
    start, unquoted = find_header(head, options), _cells_outside_quotes(lines)
    if start is None or len(unquoted[start]) == 1 < len(head[start]):
        if _is_list_of_texts(file.name, lines, options):
            return grid_sheet(file.name, ["text"], lambda: _whole_lines(file), "line", file.notes)
        start = likely_header(unquoted)

    dialect = _with_quoting(file, start, _dialect(lines[start], options))
    _, header = next(_records(file, start, dialect))
    if isinstance(header, Fault):
        raise DataError(f"{file.name}, line {start + 1}: {header.cause}. {header.remedy}.")
    notes = file.notes + title_note(file.name, head, start, "line")
    return grid_sheet(file.name, header, lambda: islice(_records(file, start, dialect), 1, None), "line", notes)


def _without_header(file: TextFile, options: ReadOptions) -> Sheet:
    """Reads a table with no header. Its separator is the one that cuts the most rows into equally many cells.

    The comma is tried last, because texts often hold commas.
    """
    shapes = []
    for mark in "\t|;,":
        rows = (cells for _, cells in islice(_records(file, 0, {"delimiter": mark}), TITLE_ROWS))
        widths = Counter(len(cells) for cells in rows if isinstance(cells, list) and cells)
        shapes += [(count, width, mark) for width, count in widths.items() if width > 1 and 2 * count > widths.total()]
    _, width, mark = max(shapes, key=lambda shape: shape[0], default=(0, 1, _NO_SEPARATOR))
    dialect = _with_quoting(file, 0, {"delimiter": mark})
    return grid_sheet(
        file.name, numbered_header(width, options), lambda: _records(file, 0, dialect), "line", file.notes
    )


def _with_quoting(file: TextFile, start: int, dialect: dict[str, Any]) -> dict[str, Any]:
    """Turns quoting off for a TSV file that does not use it, where a text may simply begin with a quote.

    Lines that have all their tabs and an unmatched quote suggest such a file. Lines with too few tabs suggest quoted
    fields that span lines.
    """
    if dialect["delimiter"] != "\t":
        return dialect
    lines = (line for line in islice(file.lines(), start, None) if line.strip())
    first = next(lines, "")
    if all(map(_QUOTED.fullmatch, first.rstrip("\r\n").split("\t"))):
        return dialect
    stray = broken = 0
    for line in (line for line in chain([first], lines) if '"' in line):
        if line.count("\t") != first.count("\t"):
            broken += 1
        elif '\\"' not in line:
            fields = line.rstrip("\r\n").split("\t")
            stray += any(field.startswith('"') and not _QUOTED.fullmatch(field) for field in fields)
    return dialect | {"quoting": csv.QUOTE_NONE} if stray > 2 * broken else dialect


def _rough_cells(line: str, marks: str) -> list[str]:
    return [cell.strip().strip('"') for cell in re.split(f"[{marks}]", line, maxsplit=5000)]


def _cells_outside_quotes(lines: Sequence[str]) -> list[list[str]]:
    """Each line's rough cells, with all that stands in quotes replaced by one letter, even where it spans lines."""
    masked = _QUOTED.sub(lambda found: "x" + _ITS_STAND_IN * found[0].count(_ITS_STAND_IN), _ITS_STAND_IN.join(lines))
    return [_rough_cells(line, _SEPARATORS) for line in masked.split(_ITS_STAND_IN)]


def _dialect(header: str, options: ReadOptions) -> dict[str, Any]:
    """Finds the separator from the header alone, since free text misleads csv.Sniffer.

    The candidates are the separators that cut the most known column names out of the header.
    """
    scores = {mark: roles_named(_rough_cells(header, mark), options) for mark in _SEPARATORS}
    marks = "".join(mark for mark, score in scores.items() if score == max(scores.values()))
    try:
        found = csv.Sniffer().sniff(header[:4096].strip(" \r\n"), marks)
    except csv.Error:
        return {"delimiter": _NO_SEPARATOR}
    return {"delimiter": found.delimiter or _NO_SEPARATOR, "skipinitialspace": found.skipinitialspace}


def _records(file: TextFile, start: int, dialect: dict[str, Any]) -> Iterator[Cells]:
    """Yields each record with the number of its first line. After a broken quote, parsing resumes on the next line."""
    unread = _whole_rows(islice(file.lines(), start, None), dialect["delimiter"])
    again: deque[str] = deque()
    record: list[str] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(unread, "")):
            record.append(line)
            yield _LONE_RETURN.sub(_ITS_STAND_IN, line) if "\r" in line else line

    number = start + 1
    while True:
        try:
            for cells in csv.reader(feed(), strict=True, **dialect):
                yield number, [cell.replace(_ITS_STAND_IN, "\r") for cell in cells]
                number += len(record)
                record.clear()
            return
        except csv.Error:
            yield number, _misquoted(record[0], dialect["delimiter"])
            again.extendleft(reversed(record[1:]))
            number += 1
            record.clear()


def _whole_rows(lines: Iterator[str], separator: str) -> Iterator[str]:
    """Splits a line at a lone carriage return if both parts have all their fields, as in files with mixed line ends."""
    first = next(lines, "")
    width = first.count(separator)
    for line in chain([first], lines):
        parts = re.split(r"(?<=\r)(?![\r\n]|\Z)", line) if width and "\r" in line[:-2] else [line]
        yield from parts if all(part.count(separator) >= width for part in parts) else [line]


def _misquoted(line: str, separator: str) -> list[str] | Fault:
    if line.count('"') % 2:
        return Fault("a quote opens here and is never closed", "Close it")
    if separator in ("\t", _NO_SEPARATOR) and '\\"' not in line:  # such files often use no quoting at all
        return line.rstrip("\r\n").split(separator)
    return Fault("text follows a closing quote", 'Write a quote inside a quoted field as ""')


def _is_list_of_texts(name: str, lines: Sequence[str], options: ReadOptions) -> bool:
    """Whether this is a `.txt` file with one text a line, and no separator that could set off a label."""
    if options.text or not name.lower().removesuffix(".gz").endswith(".txt"):
        return False
    texts = [line for line in lines if line.strip()]
    marks = (*_SEPARATORS, "__label__")
    return not any(sum(mark in text for text in texts) >= max(2, 0.8 * len(texts)) for mark in marks)


def _whole_lines(file: TextFile) -> Iterator[Cells]:
    for number, line in enumerate(file.lines(), 1):
        yield number, [line.rstrip("\r\n")] if line.strip() else []
