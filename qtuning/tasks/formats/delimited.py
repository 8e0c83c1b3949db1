"""CSV, TSV and their relatives, and `.txt` files with one text a line."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.columns import roles_named
from qtuning.tasks.formats.grid import TITLE_ROWS, Cells, find_header, grid_sheet, likely_header, title_note
from qtuning.tasks.formats.text import TextFile
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Sheet

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
"""Stands in where there is one column, so that a comma in a text is only a comma."""


def read_delimited(file: TextFile, options: ReadOptions) -> Sheet:
    lines = list(islice(file.lines(), TITLE_ROWS))
    head = [_rough_cells(line, _SEPARATORS) for line in lines]
    start = find_header(head, options)
    if start is None:
        if _is_list_of_texts(file.name, lines, options):
            return grid_sheet(file.name, ["text"], lambda: _whole_lines(file), "line", file.notes)
        start = likely_header(head)

    dialect = _dialect(lines[start], options)
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    _, header = next(_records(file, start, dialect))
    if isinstance(header, Fault):
        raise DataError(f"{file.name}, line {start + 1}: {header.cause}. {header.remedy}.")
    notes = file.notes + title_note(file.name, head, start, "line")
    return grid_sheet(file.name, header, lambda: islice(_records(file, start, dialect), 1, None), "line", notes)


def _rough_cells(line: str, marks: str) -> list[str]:
    return [cell.strip().strip('"') for cell in re.split(f"[{marks}]", line, maxsplit=5000)]


def _dialect(header: str, options: ReadOptions) -> dict[str, Any]:
    """The sniffer sees only the header, since free text misleads it, and the separators that set known names apart."""
    scores = {mark: roles_named(_rough_cells(header, mark), options) for mark in _SEPARATORS}
    marks = "".join(mark for mark, score in scores.items() if score == max(scores.values()))
    try:
        found = csv.Sniffer().sniff(header[:4096].strip(" \r\n"), marks)
    except csv.Error:
        return {"delimiter": _NO_SEPARATOR}
    return {"delimiter": found.delimiter or _NO_SEPARATOR, "skipinitialspace": found.skipinitialspace}


def _records(file: TextFile, start: int, dialect: dict[str, Any]) -> Iterator[Cells]:
    """Records with their first line's number. A broken quote spoils only that line: the rest are read again."""
    unread = islice(file.lines(), start, None)
    again: deque[str] = deque()
    record: list[str] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(unread, "")):
            record.append(line)
            yield line

    number = start + 1
    while True:
        try:
            for cells in csv.reader(feed(), strict=True, **dialect):
                yield number, cells
                number += len(record)
                record.clear()
            return
        except csv.Error:
            yield number, _misquoted(record[0], dialect["delimiter"])
            again.extendleft(reversed(record[1:]))
            number += 1
            record.clear()


def _misquoted(line: str, separator: str) -> list[str] | Fault:
    if line.count('"') % 2:
        return Fault("a quote opens here and is never closed", "Close it")
    if separator in ("\t", _NO_SEPARATOR) and '\\"' not in line:  # such files often use no quoting at all
        return line.rstrip("\r\n").split(separator)
    return Fault("text follows a closing quote", 'Write a quote inside a quoted field as ""')


def _is_list_of_texts(name: str, lines: Sequence[str], options: ReadOptions) -> bool:
    """True of a `.txt` file without a header, unless its lines may hold labels as well."""
    if options.text or not name.lower().removesuffix(".gz").endswith(".txt"):
        return False
    texts = [line for line in lines if line.strip()]
    marks = (*_SEPARATORS, "__label__")
    return not any(sum(mark in text for text in texts) >= max(2, 0.8 * len(texts)) for mark in marks)


def _whole_lines(file: TextFile) -> Iterator[Cells]:
    for number, line in enumerate(file.lines(), 1):
        yield number, [line.rstrip("\r\n")] if line.strip() else []
