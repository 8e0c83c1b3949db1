"""Reads one row's entities from the forms in which tools and people write them."""

import ast
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from qtuning.records import Entity
from qtuning.tasks.entities.markup import read_markup
from qtuning.tasks.entities.spans import checked, moved
from qtuning.tasks.guards import unguarded
from qtuning.tasks.sheet import Fault, spell
from qtuning.tasks.twins import plain_form

_KEYS = {
    "start": ("start", "start_offset", "start_char"),
    "end": ("end", "end_offset", "end_char"),
    "label": ("label", "labels", "entity", "entity_group", "type"),
}
_NOT_SPANS = Fault(
    "its entities are not a list of spans", 'Write each as {"start": 0, "end": 4, "label": "city"}, and [] for none'
)
_OTHER_TEXT = Fault(
    "its entities are marked in another text than its own",
    "Copy the text, and only add marks such as [New York](city)",
)

Counting = Callable[[str], list[int]]
"""For each offset that a tool may give, the offset in Python's characters."""


class Span(NamedTuple):
    """An entity as a tool gave it."""

    start: int
    end: int
    label: str
    quote: str | None
    """The words that the tool says it covers."""
    may_count_units: bool
    """Whether it has one of doccano's forms, whose offsets count UTF-16 code units."""


def listed(cell: Any) -> Any:
    """The list that a cell spells out as JSON or Python writes it, or else the cell."""
    if isinstance(cell, str) and re.match(r"""\s*\[\s*([\[({'"\]]|\d+\s*[,\]])""", cell):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell.strip())
    return cell


def spans_in(cell: Any) -> list[Span] | None:
    """The spans in a list of objects, or of triples of start, end and label. None for anything else."""
    if not isinstance(items := listed(cell), list | tuple):
        return None
    found = [_spans(item) for item in items]
    return [span for own in found for span in own] if all(found) else None


def entities_in(cell: Any, text: str) -> list[Entity] | Fault:
    """From a list of spans, or from the text with marks in it."""
    if cell is None:
        return Fault("the entities are missing", "Write [] for a row that has none")
    if (spans := spans_in(cell)) is not None:
        found = _placed(spans, text)
    else:
        found = _marked(cell, text) if isinstance(cell, str) else _NOT_SPANS
    return found if isinstance(found, Fault) else checked(text, found)


def _spans(item: Any) -> list[Span]:
    """One for each label that the item has, and none if it is not a span."""
    if isinstance(item, list | tuple) and len(item) == 3:
        (start, end, label), quote, units = item, None, True
    elif isinstance(item, dict):
        start, end, label = (next((item[key] for key in keys if key in item), None) for keys in _KEYS.values())
        quote, units = item.get("text"), "start_offset" in item
    else:
        return []
    if not (re.fullmatch(r"-?\d{1,12}", spell(start)) and re.fullmatch(r"-?\d{1,12}", spell(end))) or label is None:
        return []
    labels = label if isinstance(label, list) else [label]
    return [Span(int(start), int(end), spell(one), quote if isinstance(quote, str) else None, units) for one in labels]


def _marked(cell: str, text: str) -> list[Entity] | Fault:
    source, entities = read_markup(cell)
    guard = text[: len(text) - len(unguarded(text))]
    for front in dict.fromkeys(("", guard)):  # A spreadsheet's text has a guard that a mark at its start does not need.
        if plain_form(front + source) == plain_form(text):
            shifted: list[Entity] = [
                {"start": one["start"] + len(front), "end": one["end"] + len(front), "label": one["label"]}
                for one in entities
            ]
            found = checked(front + source, shifted)
            return found if isinstance(found, Fault) else moved(found, front + source, text)
    return _OTHER_TEXT


def _placed(spans: Sequence[Span], text: str) -> list[Entity] | Fault:
    """Tools count an emoji as one character or two, and a Windows line end as two or one.

    A span's quote says which it was. Without one, our own form counts as Python does. doccano's forms count UTF-16
    code units, but spaCy writes the same triples in characters, so the reading that cuts fewer words wins.
    """
    countings: list[Counting] = [_characters]
    if any(span.quote is not None for span in spans):
        countings += [_code_units, _joining(_characters), _joining(_code_units)]
    elif any(span.may_count_units for span in spans):
        countings = [_code_units, _characters, _joining(_code_units)]
    if text.isascii() and "\r\n" not in text:
        countings = [_characters]
    readings = [_read(spans, text, counting(text) if len(countings) > 1 else None) for counting in countings]
    sound = [reading for reading in readings if not isinstance(reading, Fault)]
    return min(sound, key=lambda entities: _cut_words(entities, text)) if sound else readings[0]


def _read(spans: Sequence[Span], text: str, offsets: list[int] | None) -> list[Entity] | Fault:
    entities: list[Entity] = []
    for start, end, label, quote, _ in spans:
        if not 0 <= start < end <= (len(offsets) - 1 if offsets else len(text)):
            cause = f"the entity from {start} to {end} does not lie within its text of {len(text):,} characters"
            return Fault(cause, "Correct its offsets")
        first, last = (offsets[start], offsets[end]) if offsets else (start, end)
        # Label Studio writes a line break in a quote as a backslash and an n.
        if quote is not None and text[first:last].split() not in (quote.split(), quote.replace("\\n", " ").split()):
            cause = (
                f"the entity {quote[:40]!r} is not at {start} to {end}, where the text has {text[first:last][:40]!r}"
            )
            return Fault(cause, "Correct its offsets")
        entities.append({"start": first, "end": last, "label": label})
    return entities


def _cut_words(entities: list[Entity], text: str) -> int:
    """How many ends of entities lie inside a word, or take in white space."""
    cuts = 0
    for entity in entities:
        start, end = entity["start"], entity["end"]
        cuts += sum(0 < place < len(text) and text[place - 1 : place + 1].isalnum() for place in (start, end))
        cuts += text[start:end] != text[start:end].strip()
    return cuts


def _characters(text: str) -> list[int]:
    return list(range(len(text) + 1))


def _code_units(text: str) -> list[int]:
    return [place for place, letter in enumerate(text) for _ in range(1 + (letter > "\uffff"))] + [len(text)]


def _joining(counting: Counting) -> Counting:
    """The same counting, but with a Windows line end as one character, as a browser shows it."""
    return lambda text: [place for place in counting(text) if not place or text[place - 1 : place + 1] != "\r\n"]
