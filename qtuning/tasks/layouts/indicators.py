"""A column for each label, with 1 where a row has it and 0 where not."""

from contextlib import suppress
from typing import Any

from qtuning.tasks.columns import ROW_IDS, fold, names_an_answer, options_for
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.report import some_of
from qtuning.tasks.sheet import Fault, Sheet, spell

_MARKS = {
    **dict.fromkeys(("1", "true", "yes", "x"), True),
    **dict.fromkeys(("0", "false", "no", ""), False),
}


def read_indicators(sheet: Sheet, options: ReadOptions) -> Sheet | None:
    if len(sheet.columns) < 3 or options.label is not None or options.target is not None or options.entities:
        return None
    chosen = options_for(sheet.columns, options)
    if chosen.label or chosen.target or names_an_answer(sheet.columns):
        return None
    head, never = sheet.head(), ROW_IDS | {fold(name or "text") for name in (chosen.text, chosen.text_pair)}
    cells = {
        name: [cell for row in head if (cell := _cell(row, name))] for name in sheet.columns if fold(name) not in never
    }
    # One odd cell must be a bad row, and not cost the task a label.
    marked = [name for name, found in cells.items() if 3 * sum(cell in _MARKS for cell in found) > 2 * len(found)]
    if len(marked) < 2:
        return None
    # A column with no mark among the first rows may have one later.
    labels = [name for name, found in cells.items() if name in marked or not found]

    def convert(row: dict[str, Any]) -> dict[str, Any] | Fault:
        if odd := [name for name in marked if _cell(row, name) not in _MARKS]:
            return Fault(f"{odd[0]!r} is neither 0 nor 1", "Correct it")
        others = {name: value for name, value in row.items() if name not in labels}
        has_any = any(spell(value).strip() for value in row.values())
        # A row with a 0 says that no label applies. One with only blank cells may not be labelled yet.
        marks = {name: _MARKS.get(cell) for name in labels if (cell := _cell(row, name))}
        return others | {"labels": marks or []} if has_any else {}

    note = f"{sheet.name}: each of these columns was read as a label: {some_of([*map(repr, marked)])}."
    columns = [*(name for name in sheet.columns if name not in labels), "labels"]
    return sheet.converted(convert, columns=columns, notes=(*sheet.notes, f"{note} For one alone, pass --label."))


def _cell(row: dict[str, Any], column: str) -> str:
    text = spell(row.get(column)).strip().lower()
    with suppress(ValueError):
        return f"{float(text):g}"
    return text
