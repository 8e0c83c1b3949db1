"""Reads the labels out of one cell, in the forms that labelling tools, databases and data frames write."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from qtuning.tasks import limits
from qtuning.tasks.guards import unguarded
from qtuning.tasks.sheet import Fault, TypedFloat, is_blank, spell

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMBER = r"-?\d++(?:\.\d*+)?+(?:e[-+]?\d++)?+"
_ITEM = rf"{_QUOTED}|{_NUMBER}(?!\.)|[Tt]rue|[Ff]alse|TRUE|FALSE"
_LITERALS = re.compile(rf"[\[({{]\s*+(?:(?:{_ITEM})(?!-)\s*+,?\s*+)*+[\])}}]")
"""A list, tuple or set of quoted strings, numbers or booleans. NumPy puts no comma between them."""
_TYPED = re.compile(r"\[(?!\s*[{])[^\[\]]*\]")
"""A list as a person types it, with or without quotes."""
_ARRAY_ITEM = r'"(?:[^"\\]|\\.)*+"|(?:[^,{}"\'=:\s]|:(?=[^\s\d]))(?:[^,{}"=:]|:(?=[^\s\d]))*+'
_ARRAY = re.compile(rf"\{{(?:(?:{_ARRAY_ITEM})(?:, *(?:{_ARRAY_ITEM}))*+)?\}}")
"""A PostgreSQL array, which quotes only the items that need it."""
_OBJECT = re.compile(r"""(\[\s*)?\{\s*["']""")
_AROUND_AN_ITEM = " '\"\u2018\u2019\u201c\u201d"
_RANGE = re.compile(rf"[\[(]({_NUMBER}|-inf), ?({_NUMBER}|inf)[\])]")
_MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}

_SERIALISED = re.compile(
    r"""
      [\[({] \s* [bu]?["'] .* ["'] .*                           # quoted items or keys, also if it is cut short
    | \[ .* [,;\[{] .* \] | \{ .* [,;:=] .* \}                  # several items, or keys with values
    | \[ [-+\d.\s]+ \s [-+\d.e\s]+ \] | \[\s*\] | \{\s*\}       # a NumPy array, or an empty collection
    | [\w.]+ [\[({] (?: \s*["'\[{] | \w+= ) .* [\])}]           # c("a", "b"), array([1, 0]), Label(id=3)
    | (?:List|Set|Vector|Array|WrappedArray|ArrayBuffer) \( .* \)  # Scala and Spark
    | a:\d+:\{ .* \} | b' .* ' | \[object\ Object\] .* | System\.[\w.]+\[\]  # PHP, Python bytes, JavaScript, .NET
    | <(\w+)[^>]*> .* </\1>                                     # XML
    """,
    re.VERBOSE | re.DOTALL,
)


def looks_serialised(label: str) -> bool:
    """Whether a label looks like a list or an object that a program wrote out as text."""
    return len(label) <= limits.LABEL_CHARACTERS and bool(_SERIALISED.fullmatch(label.strip()))


def written_list(text: str) -> list[Any] | dict[str, Any] | None:
    """The list or the object that is written in a cell, or None if there is neither."""
    text = text.strip()
    if _LITERALS.fullmatch(text):
        return [_literal(item) for item in re.findall(_ITEM, text)]
    if _OBJECT.match(text) and isinstance(value := _literal(text), list | dict):
        return value if isinstance(value, dict) or _studio_labels(value) is not None else None
    if _TYPED.fullmatch(text) and ("," in text or not looks_serialised(text)):
        return [item for part in text[1:-1].split(",") if (item := part.strip(_AROUND_AN_ITEM))]
    if _ARRAY.fullmatch(text):
        items = (item for item in re.findall(_ARRAY_ITEM, text[1:-1]) if item != "NULL")
        return [re.sub(r"\\(.)", r"\1", item[1:-1]) if item.startswith('"') else item for item in items]
    return None


def labels_in(cell: Any, *, written: bool, separator: str | None) -> list[Any] | Fault | None:
    """The items of a cell, or None for a blank cell. `written` says whether a string may spell out a list."""
    if isinstance(cell, str) and written and (value := written_list(cell)) is not None:
        cell = value
    if (chosen := _studio_labels(cell)) is not None:
        return chosen
    if isinstance(cell, dict) and all(isinstance(score, int | float | None) for score in cell.values()):
        return _marked_names(cell)
    if isinstance(cell, list | tuple):
        return list(cell)
    if is_blank(cell):
        return None
    if isinstance(cell, str | TypedFloat) and separator and not looks_serialised(spell(cell)):
        return [part.strip() for part in unguarded(spell(cell)).split(separator) if part.strip()]
    return [cell]


def marks_in(items: list[Any]) -> list[bool] | None:
    """The items as booleans, if each is 0, 1, true or false."""
    marks = [_MARKS.get(spell(float(item) if isinstance(item, float) else item).lower()) for item in items]
    return None if None in marks else list(map(bool, marks))


def are_ranges(texts: list[str]) -> bool:
    """Whether the cells are intervals that do not overlap, such as [0, 10] and [10, 20]. Each is then one label."""
    found = [match for text in texts if (match := _RANGE.fullmatch(text))]
    ends = [end for pair in sorted((float(match[1]), float(match[2])) for match in found) for end in pair]
    return 0 < len(found) == len(texts) and ends == sorted(ends) and all(match[1] != match[2] for match in found)


def _literal(text: str) -> Any:
    """A value as JSON or Python writes it. A float keeps its spelling."""
    if re.fullmatch(_NUMBER, text):
        return text if text.lstrip("-").isdigit() else TypedFloat(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text.strip("'\"")


def _studio_labels(cell: Any) -> list[Any] | None:
    """The answer in a cell of Label Studio's CSV or JSON-MIN export: several choices, a taxonomy or a rating."""
    value = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
    if not isinstance(value, dict) or "start" in value:  # That would mark a span, and not the whole text.
        return None
    if isinstance(items := value.get("choices", value.get("taxonomy")), list):
        return [" > ".join(map(str, item)) if isinstance(item, list) else item for item in items]
    return [value["rating"]] if value is not cell and list(value) == ["rating"] else None


def _marked_names(scores: dict[str, Any]) -> list[Any] | Fault:
    """The names that are marked 1 in an object such as spaCy's `cats`."""
    if any(score not in (0, 1, None) for score in scores.values()):
        return Fault("it holds an object whose values are not all 0 or 1", "Give each row a label's name")
    return [name for name, score in scores.items() if score]
