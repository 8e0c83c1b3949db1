"""Excel workbooks. A cell is read as Excel shows it."""

import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime, time
from itertools import accumulate, islice
from pathlib import Path
from typing import Any
from xml.parsers import expat

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from qtuning.errors import DataError, InputError
from qtuning.tasks import limits
from qtuning.tasks.formats.grid import (
    TITLE_ROWS,
    Cells,
    continues,
    find_header,
    grid_sheet,
    likely_header,
    numbered_header,
    title_note,
)
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Sheet, spell
from qtuning.tasks.splits import split_named

_CELL_CHARACTERS, _SHEET_ROWS = 32_767, 1_048_576
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_DIGITS = re.compile(r"(0+)(?:\.(0+))?(%?)")


def read_workbook(name: str, path: Path, options: ReadOptions, cleanup: ExitStack) -> dict[str, Sheet]:
    """Opens the one worksheet that holds a table as `train`, or else the worksheets that are named after splits."""
    with _reading(name), warnings.catch_warnings(action="ignore"):  # it warns of styles that it does not keep
        with zipfile.ZipFile(path) as archive:
            limits.check_size(name, sum(part.file_size for part in archive.infolist()), unpacked=True)
        book = openpyxl.load_workbook(cleanup.enter_context(path.open("rb")), read_only=True, data_only=True)
    pages = {page.title: page for page in book.worksheets if page.sheet_state == "visible"}
    with _reading(name), warnings.catch_warnings(action="ignore"):  # Any number of cells may share one stored text.
        for page in pages.values():
            page.reset_dimensions()
        rows = (row for page in pages.values() for row in page.iter_rows(values_only=True))
        for size in accumulate(sum(len(cell) for cell in row if isinstance(cell, str)) for row in rows):
            limits.check_size(name, size, unpacked=True)
    heads = {title: list(islice(_cells(name, page), TITLE_ROWS)) for title, page in pages.items()}
    filled = [title for title, head in heads.items() if any(map(any, head))]
    if not filled:
        raise DataError(f"{name} is empty. Export it again.")
    tables = [title for title in filled if find_header(heads[title], options) is not None] or filled[:1]
    tables = filled if options.no_header else tables
    splits = {split_named(title) or "": title for title in tables} if len(tables) > 1 else {"train": tables[0]}
    if len(splits) < len(tables) or "" in splits or "train" not in splits:
        raise DataError(
            f"{name} has a table on each of the worksheets {', '.join(map(repr, tables))}. "
            "Keep one, hide the others, or name them train, validation and test."
        )
    for title in (title for title in filled if title not in tables):
        if continues(heads[title], heads[splits["train"]]):
            raise DataError(
                f"{name}: the worksheet {title!r} seems to hold more rows of {splits['train']!r}, with no header. "
                "Move them there, or hide the worksheet."
            )
    notes = tuple(f"{name}: the worksheet {title!r} was left out." for title in filled if title not in tables)
    return {
        split: _sheet(f"{name} [{title}]" if len(filled) > 1 else name, pages[title], heads[title], options, notes)
        for split, title in splits.items()
    }


def write_workbook(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """Writes rows to a workbook. Strings are typed as text, so Excel neither runs nor converts them."""
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet("rows")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if len(spelled := _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)) > _CELL_CHARACTERS:
            raise InputError(f"A text has more than the {_CELL_CHARACTERS:,} characters of an Excel cell. Write .csv.")
        text = WriteOnlyCell(page, spelled)
        text.data_type, text.number_format = "s", "@"
        return text

    with closing(page):
        for number, row in enumerate(rows, 1):
            if number > _SHEET_ROWS:
                raise InputError(f"There are more than the {_SHEET_ROWS:,} rows of an Excel sheet. Write .csv.")
            page.append([cell(value) for value in row])
    book.save(path)


def _sheet(name: str, page: Any, head: list[list[str]], options: ReadOptions, notes: tuple[str, ...]) -> Sheet:
    start = -1 if options.no_header else find_header(head, options)
    if start is None:
        start = likely_header(head)
    width = max(map(len, head[max(start, 0) :]))

    merges = _merges(name, page)

    def cells() -> Iterator[Cells]:
        body = islice(enumerate(_cells(name, page), 1), start + 1, None)
        return _filled_down(name, ((number, row[:width]) for number, row in body), merges)

    if options.no_header:
        return grid_sheet(name, numbered_header(width, options), cells, "row", notes)
    header = head[start] + [""] * (width - len(head[start]))
    return grid_sheet(name, header, cells, "row", notes + title_note(name, head, start, "row"))


def _merges(name: str, page: Any) -> dict[int, list[tuple[int, int]]]:
    """The merged ranges by their first row, each as the index of its first column and its last row."""
    merges: dict[int, list[tuple[int, int]]] = {}

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag.rpartition(":")[2] == "mergeCell":
            left, top, _, bottom = range_boundaries(attributes["ref"])
            merges.setdefault(top or 1, []).append(((left or 1) - 1, bottom or _SHEET_ROWS))

    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    with _reading(name), page._get_source() as source:  # In read-only mode openpyxl does not list them.
        parser.ParseFile(source)
    return merges


def _filled_down(
    name: str, rows: Iterable[tuple[int, list[str]]], merges: dict[int, list[tuple[int, int]]]
) -> Iterator[Cells]:
    """Gives a merged cell's value to each row that it spans. Excel stores it only in the first."""
    spanning: dict[int, tuple[str, int]] = {}
    size = 0
    for number, row in rows:
        spanning = {column: span for column, span in spanning.items() if span[1] >= number}
        if any(row):
            for column, (value, _) in spanning.items():
                row += [""] * (column + 1 - len(row))
                row[column], size = value, size + len(value)
            limits.check_size(name, size, unpacked=True)
        spanning |= {column: (row[column], last) for column, last in merges.get(number, ()) if column < len(row)}
        yield number, row if any(row) else []


def _cells(name: str, page: Any) -> Iterator[list[str]]:
    page.reset_dimensions()  # some programs write a wrong size, which would hide rows
    with _reading(name):
        for row in page.iter_rows():
            cells = [_shown(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            yield cells


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return str(unescape(value))
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == time():
        return spell(value.date())
    if isinstance(value, int | float) and (digits := _DIGITS.fullmatch(cell.number_format or "")):
        whole, fraction, percent = digits.groups("")
        width = len(whole) + (len(fraction) + 1 if fraction else 0) + (value < 0)
        return f"{value * 100 if percent else value:0{width}.{len(fraction)}f}{percent}"
    return spell(value)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DataError(f"{name} is not a readable .xlsx workbook ({error}). Save it again, or as CSV.") from error
