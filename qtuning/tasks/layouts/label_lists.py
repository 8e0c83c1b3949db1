"""Several labels in one column: as a list, as a list that is written in a cell, or joined by a separator."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from qtuning.errors import DataError
from qtuning.tasks.examples import find_roles
from qtuning.tasks.guards import unguarded
from qtuning.tasks.options import Inherited, ReadOptions
from qtuning.tasks.sheet import Fault, Sheet, Source, TypedFloat, is_blank, spell

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_WRITTEN = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED}|-?\d+(?![\d.]))(?:\s*,\s*|\s*))*[\])}}]")
_BRACKETED = re.compile(r"\[[^\[\]]*\]")
_AROUND_AN_ITEM = " '\"\u2018\u2019\u201c\u201d"

Parser = Callable[[Any], list[Any] | None]
"""From a cell to its labels. None for a cell that was left blank."""


def with_label_lists(opened: Source, options: ReadOptions) -> Source:
    """All splits are read alike. Lists that all have one label are a task with one label a row."""
    sheets = [sheet for sheets in opened.splits.values() for sheet in sheets]
    columns = {id(sheet): column for sheet in sheets if (column := _label_column(sheet, options))}
    labelled = [(sheet, columns[id(sheet)]) for sheet in sheets if id(sheet) in columns]
    known = isinstance(options, Inherited) and options.several
    cells = [row.get(column) for sheet, column in labelled for row in sheet.head() if row.get(column) != column]
    if options.label_separator and not labelled:
        raise DataError(f"{opened.name} has no label column for --label-separator to split. Name one with --label.")
    parse, notes = _parser([cell for cell in cells if not is_blank(cell)], options.label_separator, known)
    if parse is None:
        return replace(opened, notes=opened.notes + notes)

    rows = ((sheet, row, column) for sheet, column in labelled for _, row in sheet.rows() if not isinstance(row, Fault))
    sizes, blanks = Counter[int](), 0
    for sheet, row, column in rows:
        if (found := parse(row.get(column))) is not None:
            sizes[min(2, len(found))] += 1
        elif sheet.from_cells and not all(map(is_blank, row.values())):
            blanks += 1
    appended = isinstance(options, Inherited) and options.appending
    # With no row of two labels, an empty list may as well be a row that nobody has labelled.
    meant = not (options.skip_bad_rows or appended) and all(is_blank(cell) or _is_list(cell) for cell in cells)
    several = known or bool(sizes[2] or (sizes[0] and meant))
    if (sizes[0] or blanks) and several and not known:
        advice = "" if sizes[2] else " If they are not labelled yet, pass --skip-bad-rows."
        notes += (f"Rows with no label teach that none applies: {sizes[0] + blanks:,}.{advice}",)

    def converted(sheet: Sheet) -> Sheet:
        if (column := columns.get(id(sheet))) is None:
            return sheet
        # In a first version a blank cell has no label. Among rows to append, nobody has answered it yet.
        blank_is_none = sheet.from_cells and not appended and _has_any(sheet, column)

        def convert(row: dict[str, Any]) -> dict[str, Any]:
            found = parse(row.get(column))
            if found is None and blank_is_none and not all(map(is_blank, row.values())):
                found = []
            return row | {column: found if several else found or None} if column in row else row

        return sheet.converted(convert, several=several)

    splits = {split: list(map(converted, sheets)) for split, sheets in opened.splits.items()}
    return replace(opened, splits=splits, notes=opened.notes + notes)


def _label_column(sheet: Sheet, options: ReadOptions) -> str | None:
    with suppress(DataError):  # It is raised again when the sheet is read, unless the sheet is left out.
        return find_roles(sheet, options).get("label")
    return None


def _has_any(sheet: Sheet, column: str) -> bool:
    return any(not isinstance(row, Fault) and not is_blank(row.get(column)) for _, row in sheet.rows())


def _parser(cells: list[Any], separator: str | None, known: bool) -> tuple[Parser | None, tuple[str, ...]]:
    """For a column that begins with these cells, none of them blank. None where each is one label as it stands."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]
    written = separator != "" and (known or _mostly_lists(texts))
    if not (known or written or separator or any(isinstance(cell, list | tuple | dict) for cell in cells)):
        return None, ()
    parse = partial(_labels, written=written, separator=separator)
    lists = [[spell(item) for item in parse(cell) or ()] for cell in cells]
    if len(lists) > 1 and len(set(map(len, lists))) == 1 and len(lists[0]) > 1 and not separator:
        marks = {item for items in lists for item in items} <= {"0", "1", "0.0", "1.0"}
        if marks and len(lists[0]) > 2:
            return partial(_places, parse), ("Each list of 0s and 1s was read as labels by their places, from 0.",)
        if marks and not (texts or known):
            return None, ()  # [0, 1] is the second label, or both. As a list where one label belongs, it is refused.
        if written and not known and not re.search("['\"]", "".join(texts)):
            return None, (
                f"Labels such as {texts[0][:60]!r} were not read as lists. If they are, write them in quotes.",
            )
    return parse, ()


def _is_list(cell: Any) -> bool:
    return not isinstance(cell, str | int | float) or bool(_WRITTEN.fullmatch(spell(cell).strip()))


def _mostly_lists(texts: list[str]) -> bool:
    """Words in brackets with no quotes, such as [URGENT], are lists only if some have a comma."""
    bare = [text for text in texts if _BRACKETED.fullmatch(text)]
    quoted = 2 * sum(map(_is_list, texts)) > len(texts) and any(
        _is_list(t) and re.search(r"^\[.*\w|['\"]\w", t) for t in texts
    )
    return quoted or (2 * len(bare) > len(texts) and any(re.search(r"\w,", text) for text in bare))


def _labels(cell: Any, *, written: bool, separator: str | None) -> list[Any] | None:
    if isinstance(cell, dict) and isinstance(cell.get("choices"), list):  # Label Studio's short exports
        return list(cell["choices"])
    if isinstance(cell, list | tuple):
        return list(cell)
    if is_blank(cell):
        return None
    if isinstance(cell, str) and written and _WRITTEN.fullmatch(cell.strip()):
        return [_item(item) for item in re.findall(rf"{_QUOTED}|-?\d+", cell)]
    if isinstance(cell, str) and written and _BRACKETED.fullmatch(cell.strip()):  # As a person types one.
        return [item for part in cell.strip()[1:-1].split(",") if (item := part.strip(_AROUND_AN_ITEM))]
    if isinstance(cell, str | TypedFloat) and separator:
        return [part.strip() for part in unguarded(spell(cell)).split(separator) if part.strip()]
    return [cell]


def _item(written: str) -> str:
    """As JSON, Python or NumPy writes it. NumPy puts no comma between items, so they are parsed one by one."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return str(parse(written))
    return written.strip("'\"")


def _places(parse: Parser, cell: Any) -> list[Any] | None:
    marks = parse(cell)
    return marks and [str(place) for place, mark in enumerate(marks) if spell(mark) not in ("0", "0.0")]
