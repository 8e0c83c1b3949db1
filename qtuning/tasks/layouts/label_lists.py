"""Decides how a label column is read: as one label a row, or as lists of labels."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.doubts import SPREADSHEET_ERRORS, error_value
from qtuning.tasks.examples import find_roles
from qtuning.tasks.layouts.label_cells import are_ranges, labels_in, looks_serialised, marks_in, written_list
from qtuning.tasks.options import Inherited, ReadOptions
from qtuning.tasks.sheet import Fault, Sheet, Source, is_blank, spell

_UNFINISHED_ROWS = 20
"""A table that ends in this many blank label cells may be one whose labelling is not finished."""

Parser = Callable[[Any], list[Any] | Fault | None]
"""Gives the labels in a cell, or None for a blank cell."""


def with_label_lists(opened: Source, options: ReadOptions) -> Source:
    """Reads the label column of all splits in one way. If every list has one label, the task has one label a row."""
    sheets = [sheet for sheets in opened.splits.values() for sheet in sheets]
    columns = {id(sheet): column for sheet in sheets if (column := _label_column(sheet, options))}
    labelled = [(sheet, columns[id(sheet)]) for sheet in sheets if id(sheet) in columns]
    if options.label_separator and not labelled:
        raise DataError(f"{opened.name} has no label column for --label-separator to split. Name one with --label.")
    known = isinstance(options, Inherited) and options.several
    appended = isinstance(options, Inherited) and options.appending
    cells = _distinct(cell for sheet, column in labelled for cell in _cells(sheet, column) if cell != column)
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]
    as_written = options.label_separator == "" or (not (known or options.label_separator) and are_ranges(texts))
    parse, by_place = _parser(cells, options.label_separator, known=known, as_written=as_written)

    several, notes = known, ["Each list of 0s and 1s was read as labels by their places, from 0."] if by_place else []
    if parse and not known:
        sizes = Counter(_size(parse(cell)) for sheet, column in labelled for cell in _cells(sheet, column))
        several = bool(sizes[2])
        if sizes[0] and not (several or options.skip_bad_rows or appended):
            several = _empty_means_none(
                opened.name, [cell for cell in cells if parse(cell) == []], cells, parse, options
            )
        blanks = sum(is_blank(cell) for sheet, column in labelled if sheet.from_cells for cell in _cells(sheet, column))
        if several and (sizes[0] or blanks):
            notes.append(f"Rows with no label teach that none applies: {sizes[0] + blanks:,}.")

    def converted(sheet: Sheet) -> Sheet:
        if (column := columns.get(id(sheet))) is None:
            return sheet
        # In a first version a blank cell has no label. Among rows to append, nobody has answered it yet.
        blank_is_none = several and sheet.from_cells and not (appended or by_place) and is_finished(sheet, column)

        def convert(row: dict[str, Any]) -> dict[str, Any] | Fault:
            cell = row.get(column)
            found = parse(cell) if parse else [cell]
            if isinstance(found, Fault):
                return found
            if not as_written and (fault := _not_a_label(cell, found or [])):
                return fault
            if not parse or column not in row:
                return row
            if found is None and blank_is_none and not all(map(is_blank, row.values())):
                found = []
            return row | {column: found if several else _distinct(found or ()) or None}

        return sheet.converted(convert, several=several)

    splits = {split: list(map(converted, sheets)) for split, sheets in opened.splits.items()}
    return replace(opened, splits=splits, notes=(*opened.notes, *notes))


def _label_column(sheet: Sheet, options: ReadOptions) -> str | None:
    with suppress(DataError):  # It is raised again when the sheet is read, unless the sheet is left out.
        return find_roles(sheet, options).get("label")
    return None


def _cells(sheet: Sheet, column: str) -> Iterator[Any]:
    """The column's cell in each row that is neither bad nor blank."""
    rows = (row for _, row in sheet.rows() if not isinstance(row, Fault))
    return (row.get(column) for row in rows if not all(map(is_blank, row.values())))


def _distinct(cells: Iterable[Any]) -> list[Any]:
    """The cells that are not blank, each once. It stops where there are far more than a task may have labels."""
    found: dict[str, Any] = {}
    for cell in cells:
        found.setdefault(spell(cell).strip(), cell)
        if len(found) > 10 * limits.LABELS:
            break
    return [cell for text, cell in found.items() if text]


def _size(labels: list[Any] | Fault | None) -> int | None:
    """How many different labels a row has: 0, 1, or 2 for more than one."""
    return min(2, len(_distinct(labels))) if isinstance(labels, list) else None


def _not_a_label(cell: Any, labels: list[Any]) -> Fault | None:
    as_written = "pass --label-separator '' to take labels as written"
    for label in (one for one in labels if isinstance(one, str)):
        if looks_serialised(label):
            return Fault(
                f"the label {label[:60]!r} looks like a list or an object written as text",
                f"Write one name or a JSON list of names, {as_written}",
            )
    fault = next(filter(None, (error_value(one, "label") for one in (cell, *labels))), None)
    return fault and Fault(fault.cause, f"{fault.remedy}, {as_written}")


def is_finished(sheet: Sheet, column: str) -> bool:
    """Whether a blank cell can be taken for "no label applies". Not if most blanks stand in one run at the end."""
    rows = blanks = run = 0
    for cell in _cells(sheet, column):
        rows += 1
        blanks, run = (blanks + 1, run + 1) if is_blank(cell) else (blanks, 0)
    return run < rows and (run < _UNFINISHED_ROWS or 2 * run < blanks)


def _empty_means_none(name: str, empty: list[Any], cells: list[Any], parse: Parser, options: ReadOptions) -> bool:
    """Decides what rows with an empty list mean where no row has two labels, and refuses if that is unclear."""
    if not all(map(_structure, cells)):
        return False  # Among plain labels, an empty list is a missing label.
    labels = _distinct(label for cell in cells if isinstance(found := parse(cell), list) for label in found)
    marks = [list(one.values()) if isinstance(one, dict) else one for cell in empty for one in _structure(cell)]
    answered_no = all(map(marks_in, marks))  # Each such cell has a 0 for every label.
    if options.label_separator or answered_no or len(labels) < 2:
        return True
    raise DataError(
        f"{name} has rows with no label and none with two, so they may not be labelled yet. Pass --skip-bad-rows to "
        "leave them out, or --label-separator ',' for a multi-label task in which no label applies to them."
    )


def _structure(cell: Any) -> list[Any]:
    """The list or the object that a cell holds or spells out, as the only item. Empty for a plain cell."""
    value = written_list(cell) if isinstance(cell, str) else cell
    return [value] if isinstance(value, list | tuple | dict) else []


def _parser(cells: list[Any], separator: str | None, *, known: bool, as_written: bool) -> tuple[Parser | None, bool]:
    """The parser for a column with these distinct cells, and whether it reads marks by their places.

    The parser is None where each cell is one label as it stands.
    """
    texts = [cell.strip() for cell in cells if isinstance(cell, str) and cell.strip() not in SPREADSHEET_ERRORS]
    lists = [text for text in texts if written_list(text) is not None]
    usual = bool(separator) or 2 * len(lists) > len(texts)
    written = not as_written and (known or any(_is_plainly_a_list(text, usual=usual) for text in lists))
    if not (known or written or separator or any(isinstance(cell, list | tuple | dict) for cell in cells)):
        return None, False
    parse = partial(labels_in, written=written, separator=separator)
    found = [items for cell in cells if _structure(cell) and isinstance(items := parse(cell), list) and len(items) > 1]
    marked = [items for items in found if marks_in(items)]
    only_marks = len(marked) == len(cells) > 1
    certain = any(map(_can_only_be_marks, marked)) or (only_marks and (known or separator))
    if certain and 2 * len(marked) >= len(found):
        return partial(_places, parse, Counter(map(len, marked)).most_common(1)[0][0]), True
    if only_marks:
        return None, False  # [0, 1] is the second label, or both. As a list where one label belongs, it is refused.
    return partial(_without_scores, parse), False


def _is_plainly_a_list(text: str, *, usual: bool) -> bool:
    """Whether a cell shows that its column holds lists, and not labels with brackets, such as [URGENT].

    Quotes show it. A comma or a number does so only where such cells are `usual` in the column.
    """
    if re.match(r"[\[({]+\s*['\"]", text) or text in ("[]", "{}"):
        return True
    items = written_list(text) or ()
    if text.startswith("("):  # Two numbers in round brackets may be an interval.
        return usual and (len(items) > 2 or text.endswith(",)"))
    return usual and (len(items) > 1 or bool(re.fullmatch(r"\[-?\d+\]", text)))


def _can_only_be_marks(items: list[Any]) -> bool:
    """Two whole numbers may be the numbers of two classes. Three marks, booleans and floats cannot."""
    return len(items) > 2 or any(isinstance(item, bool | float) for item in items)


def _places(parse: Parser, width: int, cell: Any) -> list[Any] | Fault | None:
    """The places of the marks that are set, such as 0 and 2 for [1, 0, 1]."""
    if not isinstance(items := parse(cell), list) or not items:
        return items
    if len(items) != width or (marks := marks_in(items)) is None:
        return Fault(f"its labels are not {width} marks of 0 or 1, as in the other rows", "Correct them")
    return [str(place) for place, mark in enumerate(marks) if mark]


def _without_scores(parse: Parser, cell: Any) -> list[Any] | Fault | None:
    """Refuses a list of probabilities, votes or flags, whose values would become the labels' names."""
    items = parse(cell)
    if not isinstance(items, list) or len(items) < 2:
        return items
    numbers = [float(text) for text in map(spell, items) if re.fullmatch(r"-?\d+\.?\d*(e[-+]?\d+)?", text)]
    scores = len(numbers) == len(items) and (1 < len(set(numbers)) < len(numbers) or any(0 < n < 1 for n in numbers))
    if scores or any(isinstance(item, bool) for item in items):
        return Fault("it holds a list of scores where labels are expected", "Give each row its labels' names")
    return items
