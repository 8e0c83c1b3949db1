"""Checks for tables that parse without an error, but not as their authors meant."""

import re
from dataclasses import replace
from itertools import takewhile
from typing import Any

from qtuning.tasks.columns import LABELS, ROW_IDS, Roles, fold
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Sheet, is_blank, spell

UNNAMED = re.compile(r"(\(column \d+\)|Unnamed: \d+)?")
MOST_CLASSES = 200

_SPILLED = Fault("it spills into a column with no name", "Put quotes around a text that holds the separator")
_ERRORS = (
    "#N/A #VALUE! #REF! #NAME? #DIV/0! #NUM! #NULL! #SPILL! #CALC! #ERROR! "
    "#NV #WERT! #BEZUG! #ZAHL! #N/D #VALEUR! #NOM? #¡VALOR! #¡REF! #¿NOMBRE? #¡DIV/0! #VALOR! #VALORE! #NOME? #RIF! "
    "#N/B #WAARDE! #VERW! #NAAM?"
)
SPREADSHEET_ERRORS = frozenset(_ERRORS.split())
"""What a spreadsheet shows and exports for a formula that failed, in English and in other Western languages."""
_NEVER_THE_LABEL = ROW_IDS | {"split", "predicted", "why"}


def error_value(cell: Any, role: str) -> Fault | None:
    """The fault of a cell that holds a spreadsheet's error in place of its value."""
    if isinstance(cell, str) and cell.strip() in SPREADSHEET_ERRORS:
        return Fault(f"the {role} is {cell.strip()}, the error of a spreadsheet's formula", "Type its value")
    return None


def refusing_spills(sheet: Sheet, roles: Roles) -> Sheet:
    """Makes a bad row of each row in which an unquoted separator pushed cells into a column with no name.

    Such a column may also hold remarks. A cell there counts as spilled if it begins with a space, if it follows the
    text column and few rows have one, or if the row's label stands in the wrong column.
    """
    spare = [*takewhile(lambda name: UNNAMED.fullmatch(name) and name not in roles.values(), sheet.columns[::-1])]
    if not spare or not sheet.from_cells or sheet.unit != "line":
        return sheet

    def overflows(row: dict[str, Any]) -> bool:
        return not all(is_blank(row.get(column)) for column in spare)

    head, label = sheet.head(), roles.get("label", "")
    rare = 2 * sum(map(overflows, head)) < len(head)
    after_text = any(column == sheet.columns[-len(spare) - 1] for role, column in roles.items() if role != "label")
    usual = {spell(row.get(label)).strip() for row in head if not overflows(row)}

    def checked(row: dict[str, Any]) -> dict[str, Any] | Fault:
        if not overflows(row):
            return row
        if after_text:
            return _SPILLED if rare or spell(row[spare[-1]]).startswith(" ") else row
        elsewhere = any(spell(cell).strip() in usual - {""} for column, cell in row.items() if column != label)
        return _SPILLED if elsewhere and spell(row.get(label)).strip() not in usual else row

    return replace(sheet.converted(checked), schema=sheet.schema)


def rival_answers(sheet: Sheet, roles: Roles, options: ReadOptions) -> list[str]:
    """Warns if the label or the target column was chosen by its name, and another column also looks like labels."""
    role = next((role for role in roles if not role.startswith("text")), None)
    unused = [name for name in sheet.columns if name not in roles.values() and fold(name) not in _NEVER_THE_LABEL]
    if role is None or options.label or options.target or not unused:
        return []
    head, plain = sheet.head(), fold(roles[role]) in ("label", "labels", "target")
    rivals = []
    for name in unused:
        values = [value for row in head if (value := spell(row.get(name)).strip())]
        few = 2 <= len(set(values)) <= min(MOST_CLASSES, max(2, len(values) / 2)) and 2 * len(values) > len(head)
        if few and max(map(len, values)) <= 80 and (not plain or re.sub(r"\d", "", fold(name)) in LABELS):
            rivals.append(repr(name))
    taken = f"{sheet.name}: {roles[role]!r} was read as the {role}"
    return [f"{taken}, but {' or '.join(rivals[:5])} could be the label too. Choose with --label."] if rivals else []
