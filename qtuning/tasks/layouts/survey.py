"""Survey exports, which have one or two more header rows under the column names."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from qtuning.tasks.columns import fold
from qtuning.tasks.sheet import Fault, Row, Sheet, is_blank, spell


def without_survey_headers(sheet: Sheet) -> Sheet:
    """Leaves out Qualtrics' rows of questions and import ids, and SurveyMonkey's row of answer types."""
    first = [(number, row) for number, row in islice(sheet.rows(), 2) if not isinstance(row, Fault)]
    last = max((number for number, row in first if _is_header(row)), default=None)
    if last is None:
        return sheet

    def rows() -> Iterator[Row]:
        return ((number, row) for number, row in sheet.rows() if number > last)

    note = f"{sheet.name}: the survey's header rows, down to {sheet.unit} {last}, were left out."
    return replace(sheet, rows=rows, notes=(*sheet.notes, note))


def _is_header(row: dict[str, Any]) -> bool:
    cells = {fold(name): spell(value) for name, value in row.items()}
    filled = [cell for cell in cells.values() if cell]
    import_ids = 2 * sum(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in filled) > len(filled)
    # Qualtrics' workbooks have no import ids. Its older exports call the first column V1.
    questions = any(fold(cells.get(name, "")) == "responseid" for name in ("responseid", "v1"))
    answer_types = all(name in cells and is_blank(cells[name]) for name in ("respondentid", "collectorid"))
    return import_ids or questions or (answer_types and bool(filled))
