"""Turns one cell of a file into a text, a label, a list of labels or a target."""

import re
from collections.abc import Sequence
from typing import Any

from qtuning.tasks import limits
from qtuning.tasks.sheet import Fault, spell

UNDECODED = re.compile("[\ud800-\udfff]")


def field_text(value: Any, role: str) -> str | Fault:
    """Turns a field into a string, which may be empty. A nested, overlong or undecodable value gives a fault."""
    if type(value) is not str:
        if isinstance(value, list | tuple | dict):
            shape = "an object" if isinstance(value, dict) else "a list"
            remedy = (
                "Give each row a label's name, or a list of names" if role == "label" else f"Give each row one {role}"
            )
            return Fault(f"it holds {shape} where one {role} is expected", remedy)
        value = spell(value)
    limit = limits.LABEL_CHARACTERS if role == "label" else limits.FIELD_CHARACTERS
    if len(value) > limit:
        return Fault(f"the {role} has {len(value):,} characters, over the limit of {limit:,}", "Shorten it")
    if not value.isascii() and UNDECODED.search(value):
        return Fault(f"the {role} holds a broken character", "Retype it and save the file as UTF-8")
    return str(value)


def label_field(value: Any, names: Sequence[str] | None) -> str | Fault:
    if isinstance(value, list) and len(value) <= 1:  # as labelling tools export one choice
        value = next(iter(value), None)
    return filled(named_field(value, "label", names), "label")


def labels_field(values: list[Any] | None, names: Sequence[str] | None) -> list[str] | Fault:
    if values is None:
        return Fault("the labels are missing", "Write [] for a row that has none")
    found = [named_field(value, "label", names) for value in values]
    fault = next((label for label in found if isinstance(label, Fault)), None)
    return fault or sorted({label for label in found if isinstance(label, str) and label.strip()})


def target_field(value: Any, names: Sequence[str] | None) -> str | Fault:
    """An empty target is written as two quotation marks. `with_empty_targets` puts those into blank cells."""
    return "" if value == '""' else filled(named_field(value, "target", names), "target")


def named_field(value: Any, role: str, names: Sequence[str] | None) -> str | Fault:
    """The field as a string, or the name that its number stands for."""
    text = field_text(value, role)
    return class_name(value, text, names) if names is not None and isinstance(text, str) else text


def filled(text: str | Fault, role: str) -> str | Fault:
    return text if isinstance(text, Fault) or text.strip() else Fault(f"the {role} is empty", "Fill it in")


def class_name(value: Any, text: str, names: Sequence[str]) -> str | Fault:
    if not text or (isinstance(value, str) and text in names):
        return text
    if text == "-1":  # how `datasets` marks a row that has no label
        return ""
    if text.isdecimal() and int(text) < len(names):
        return names[int(text)]
    return Fault(f"{text!r} is none of the {len(names)} classes that the dataset names", "Correct it")
