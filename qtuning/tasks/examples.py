"""Turns a sheet's rows into examples: strings under their roles. Bad rows are refused or skipped here."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from qtuning.errors import DataError
from qtuning.tasks.columns import ROW_IDS, Roles, choose_inputs, choose_roles, fold, options_for, passed_over, unclear
from qtuning.tasks.doubts import UNNAMED, error_value, refusing_spills, rival_answers
from qtuning.tasks.fields import filled, named_field
from qtuning.tasks.kinds import kind_of
from qtuning.tasks.options import INPUTS, ReadOptions
from qtuning.tasks.sheet import Fault, Sheet, is_blank, spell

_LAST_FIELD = re.compile(r"[,;\t|][^,;\t|]+$")
_PLAIN_TEXT = "For plain text with neither, pass --label ''."


@dataclass
class Tally:
    """Counts the skipped rows and collects the notes of one source, over all its sheets."""

    skipped: int = 0
    first_skipped: list[str] = field(default_factory=list)
    respelled: dict[str, str] = field(default_factory=dict)
    """Maps the first few labels that were trimmed or put in NFC from their typed form to the form that is used."""
    remarks: list[str] = field(default_factory=list)

    def plain(self, typed: str) -> str:
        if (label := plain_label(typed)) != typed and len(self.respelled) < 3:
            self.respelled[typed] = label
        return label

    def notes(self) -> list[str]:
        notes = list(self.remarks)
        if self.skipped:
            notes.append(f"Bad rows skipped: {self.skipped:,}. The first: {'; '.join(self.first_skipped)}.")
        if self.respelled:
            pairs = ", ".join(f"{typed!r} as {read!r}" for typed, read in islice(self.respelled.items(), 3))
            notes.append(f"Labels that differ only by outer spacing or Unicode form were read as one: {pairs}.")
        return notes


def require_columns(sheet: Sheet) -> None:
    if sheet.columns:
        return
    for number, row in sheet.rows():
        if isinstance(row, Fault):
            raise DataError(f"{sheet.name}, {sheet.unit} {number}: {row.cause}. {row.remedy}.")
    raise DataError(f"{sheet.name} has no rows. Export it again.")


def find_roles(sheet: Sheet, options: ReadOptions) -> Roles:
    require_columns(sheet)
    options = options_for(sheet.columns, options)
    if sheet.entities:
        if options.text_pair:
            raise DataError("Entities are marked in one text. Leave --text-pair out.")
        others = [column for column in sheet.columns if column != sheet.entities]
        return choose_inputs(sheet.name, others, replace(options, text_pair="")) | {"entities": sheet.entities}
    roles = without_empty_pair(sheet, choose_roles(sheet.name, sheet.columns, options), options)
    return {"labels" if role == "label" and sheet.several else role: column for role, column in roles.items()}


def without_empty_pair(sheet: Sheet, roles: Roles, options: ReadOptions) -> Roles:
    """Drops the `text_pair` role if its column was found by name and is empty in every row."""
    pair = roles.get("text_pair")
    if not pair or options.text_pair:
        return roles
    filled = any(not isinstance(row, Fault) and not is_blank(row.get(pair)) for _, row in sheet.rows())
    return {role: column for role, column in roles.items() if filled or role != "text_pair"}


def read_examples(sheet: Sheet, roles: Roles, options: ReadOptions, tally: Tally) -> Iterator[dict[str, Any]]:
    options = options_for(sheet.columns, options)
    tally.remarks += sheet.notes
    if unused := passed_over(sheet.columns, roles):
        tally.remarks.append(f"Columns that were not read: {', '.join(map(repr, unused))}.")
    tally.remarks += rival_answers(sheet, roles, options)
    sheet = refusing_spills(sheet, roles)
    assumed_plain = kind_of(roles).is_plain and options.label is None and options.target is None
    harmless = _harmless_columns(sheet, roles) if assumed_plain else set()

    for number, row in sheet.rows():
        example = row
        if not isinstance(row, Fault):
            if assumed_plain and (held := [key for key in row if key not in harmless and not is_blank(row[key])]):
                raise _maybe_a_label(sheet, held[0])
            example = _example(row, roles, sheet, tally)
        if not isinstance(example, Fault):
            yield example
        elif not isinstance(row, Fault) and all(map(is_blank, row.values())):
            continue
        elif options.skip_bad_rows:
            tally.skipped += 1
            if len(tally.first_skipped) < 3:
                tally.first_skipped.append(f"{sheet.name}, {sheet.unit} {number} ({example.cause})")
        else:
            raise DataError(sheet.explain(number, example))


def plain_label(typed: str) -> str:
    return unicodedata.normalize("NFC", typed.strip())


def _example(row: dict[str, Any], roles: Roles, sheet: Sheet, tally: Tally) -> dict[str, Any] | Fault:
    kind, example = kind_of(roles), dict[str, Any]()
    if len(roles) > 1 and all(_is_named(row.get(column), column) for column in roles.values()):
        return Fault("it repeats the header", "Delete it")
    for role, column in roles.items():
        value, names = row.get(column), sheet.class_names.get(column)
        found: Any
        if role not in INPUTS:
            found = kind.read(value, example["text"], names)
        else:
            found = named_field(value, role, names)
            found = filled(found, role) if role == "text" else found
        if isinstance(found, Fault):
            return found if column in row else replace(found, cause=found.cause.replace("is empty", "is missing"))
        if not role.startswith("label") and (fault := error_value(found, role)):
            return fault
        example[role] = found
    truth = example[kind.truth]
    return example | {kind.truth: kind.renamed(truth, {label: tally.plain(label) for label in kind.labels_in(truth)})}


def _is_named(cell: Any, column: str) -> bool:
    """Whether a cell holds its column's name, alone or as a list of one label."""
    return spell(cell[0] if isinstance(cell, list) and len(cell) == 1 else cell).strip() == column


def _harmless_columns(sheet: Sheet, roles: Roles) -> set[str]:
    """The columns that a plain-text task may fill: its text, and row ids. Any other could be a label."""
    head, harmless = sheet.head(), {roles["text"]}
    for column in sheet.columns:
        values = [value for row in head if (value := spell(row.get(column)).strip())]
        distinct = len(set(values)) == len(values)
        unnamed = UNNAMED.fullmatch(column)
        if values and distinct and (fold(column) in ROW_IDS or (unnamed and all(map(str.isdigit, values)))):
            harmless.add(column)
        elif column not in harmless and not unnamed:
            raise _maybe_a_label(sheet, column)
    endings = [_LAST_FIELD.search(spell(row[roles["text"]])[-100:]) for row in head if row.get(roles["text"])]
    if len(endings) >= 4 and all(endings) and len({ending[0] for ending in endings if ending}) <= len(endings) / 2:
        raise unclear(sheet.name, sheet.columns, "each row ends in a field that the header does not name", _PLAIN_TEXT)
    return harmless


def _maybe_a_label(sheet: Sheet, column: str) -> DataError:
    columns = list(dict.fromkeys([*sheet.columns, column]))
    return unclear(sheet.name, columns, "no column has a usual name for the label or the target", _PLAIN_TEXT)
