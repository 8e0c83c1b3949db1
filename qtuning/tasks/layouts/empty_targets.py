"""Decides where a blank target says that there is nothing to write, and where nobody has filled it in."""

from contextlib import suppress
from typing import Any

from qtuning.errors import DataError
from qtuning.tasks.examples import find_roles
from qtuning.tasks.kinds.base import EMPTY_TARGET
from qtuning.tasks.layouts.label_lists import is_finished
from qtuning.tasks.options import Inherited, ReadOptions
from qtuning.tasks.sheet import Fault, Sheet, is_blank


def with_empty_targets(sheet: Sheet, options: ReadOptions) -> Sheet:
    """An empty string is an empty target, and a null is not.

    A spreadsheet cannot tell the two apart. Its blank cells are unanswered in rows to append, and where they look like
    the unfinished end of the table. `--skip-bad-rows` skips every blank.
    """
    column = None
    with suppress(DataError):  # It is raised again when the sheet is read.
        column = find_roles(sheet, options).get("target")
    appending = isinstance(options, Inherited) and options.appending
    if column is None or options.skip_bad_rows or (appending and sheet.from_cells):
        return sheet

    def is_empty(row: dict[str, Any]) -> bool:
        is_given = isinstance(row.get(column), str) or (sheet.from_cells and sheet.unit == "row")
        return is_given and is_blank(row.get(column)) and not all(map(is_blank, row.values()))

    empty = sum(is_empty(row) for _, row in sheet.rows() if not isinstance(row, Fault))
    if not empty or not (appending or is_finished(sheet, column)):
        return sheet
    note = f"{sheet.name}: rows with an empty target teach that there is nothing to write: {empty:,}."
    return sheet.converted(
        lambda row: row | {column: EMPTY_TARGET} if is_empty(row) else row, notes=(*sheet.notes, note)
    )
