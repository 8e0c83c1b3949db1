"""Argilla's records, which have a response from each annotator to each question."""

from typing import Any

from qtuning.errors import DataError
from qtuning.tasks.columns import names_an_answer, options_for
from qtuning.tasks.layouts.label_cells import written_list
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Sheet, is_blank, spell

_SUFFIX = ".responses"
_DISAGREE = Fault("its responses disagree", "Discard all but the right one")


def read_argilla(sheet: Sheet, options: ReadOptions) -> Sheet | None:
    """Reads the flat export, with a `QUESTION.responses` column for each question, and the nested one of `to_json`."""
    sheet = _flattened(sheet) if {"fields", "responses", "status"} <= set(sheet.columns) else sheet
    questions = [name.removesuffix(_SUFFIX) for name in sheet.columns if name.endswith(_SUFFIX)]
    if not questions:
        return None
    options = options_for([*sheet.columns, *questions], options)
    if column := options.label or options.target:
        question = column.removesuffix(_SUFFIX)
        if question not in questions or (column == question and column in sheet.columns):
            return None
    elif "" in (options.label, options.target) or {"label", "labels", "target"} & set(sheet.columns):
        return None
    elif len(questions) == 1 and names_an_answer(questions):
        column = question = questions[0]
    else:
        names = " and ".join(map(repr, questions))
        raise DataError(f"{sheet.name} has responses to {names}. Choose one with --label or --target.")
    source, others = question + _SUFFIX, [name for name in sheet.columns if _SUFFIX not in name]

    def convert(row: dict[str, Any]) -> dict[str, Any] | Fault:
        given = _submitted(row, source)
        if isinstance(given, Fault):
            return given
        if len({spell(sorted(map(spell, one)) if isinstance(one, list) else one) for one in given}) > 1:
            return _DISAGREE
        return {name: row.get(name) for name in others} | {column: given[0]} if given else {}

    left_out = sum(_submitted(row, source) == [] for _, row in sheet.rows() if row and not isinstance(row, Fault))
    notes = [f"{sheet.name}: records with no submitted response were left out: {left_out:,}."] if left_out else []
    return sheet.converted(convert, columns=[*others, column], notes=(*sheet.notes, *notes))


def _submitted(row: dict[str, Any], column: str) -> list[Any] | Fault:
    """The responses that are neither drafts nor discarded. Exports without a status column have only such."""
    values, statuses = _list(row.get(column)), _list(row.get(f"{column}.status"))
    if values is None or statuses is None or len(statuses) not in (0, len(values)):
        return Fault(f"{column!r} is not a list with a status for each response", "Export it again, as JSON Lines")
    paired = zip(values, statuses or [None] * len(values), strict=True)
    return [value for value, status in paired if status in ("submitted", None) and value is not None]


def _list(cell: Any) -> list[Any] | None:
    value = [] if is_blank(cell) else written_list(cell) if isinstance(cell, str) else cell
    return value if isinstance(value, list) else None


def _flattened(sheet: Sheet) -> Sheet:
    """The nested export does not say which responses were submitted, so only completed records keep theirs."""

    def convert(row: dict[str, Any]) -> dict[str, Any] | Fault:
        fields, responses = row.get("fields"), row.get("responses") or {}
        if not isinstance(fields, dict) or not isinstance(responses, dict):
            return Fault("it is not an Argilla record", "Export it again")
        counted = responses if row.get("status") == "completed" else {}
        return fields | {
            question + _SUFFIX: [one.get("value") for one in given if isinstance(one, dict)]
            for question, given in counted.items()
            if isinstance(given, list)
        }

    flat = sheet.converted(convert)
    columns = {name: None for _, row in flat.rows() if not isinstance(row, Fault) for name in row}
    return sheet.converted(convert, columns=list(columns)) if any(_SUFFIX in name for name in columns) else sheet
