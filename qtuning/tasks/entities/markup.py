"""Entities written into their text, as in `Ship it to [New York](city)`, which a person can edit in a spreadsheet."""

import json
import re
from contextlib import suppress

from qtuning.records import Entity

_OURS = re.compile(r"\\([\\\[\]()])|\[((?:\\.|[^\\\[\]])+)\]\(((?:\\.|[^\\()])+)\)", re.DOTALL)
_RASA = re.compile(r"\[([^\[\]]*)\](\([^()]*\)|\{[^{}]*\}|\[\{.*?\}\])")


def marked_up(text: str, entities: list[Entity]) -> str:
    """The text with its entities marked. Its own square brackets and backslashes get a backslash in front."""
    pieces, done = [], 0
    for entity in entities:
        before, words = (_escaped(part, r"\[\]") for part in (text[done : entity["start"]], _words(text, entity)))
        pieces.append(f"{before}[{words}]({_escaped(entity['label'], '()')})")
        done = entity["end"]
    return "".join(pieces) + _escaped(text[done:], r"\[\]")


def read_markup(marked: str) -> tuple[str, list[Entity]]:
    """Undoes `marked_up`. Brackets that mark nothing are part of the text, with or without a backslash."""
    text, entities, done = "", list[Entity](), 0
    for match in _OURS.finditer(marked):
        text += marked[done : match.start()]
        words = match[1] or _unescaped(match[2])
        if match[3]:
            entities.append({"start": len(text), "end": len(text) + len(words), "label": _unescaped(match[3])})
        text, done = text + words, match.end()
    return text + marked[done:], entities


def read_rasa_markup(marked: str) -> tuple[str, list[Entity]]:
    """Reads `[Rome](city)`, `[LA](city:Los Angeles)`, `[Rome]{"entity": "city"}`, and lists of such objects.

    Synonyms, roles and groups are left out. An object that cannot be read gives an entity with an empty label.
    """
    text, entities, done = "", list[Entity](), 0
    for match in _RASA.finditer(marked):
        text += marked[done : match.start()]
        entities += [
            {"start": len(text), "end": len(text) + len(match[1]), "label": label} for label in _rasa_labels(match[2])
        ]
        text, done = text + match[1], match.end()
    return text + marked[done:], entities


def _rasa_labels(annotation: str) -> list[str]:
    if annotation.startswith("("):
        return [annotation[1:-1].partition(":")[0]]
    with suppress(ValueError, KeyError, TypeError):
        value = json.loads(annotation)
        return [str(one["entity"]) for one in (value if isinstance(value, list) else [value])]
    return [""]


def _words(text: str, entity: Entity) -> str:
    return text[entity["start"] : entity["end"]]


def _escaped(text: str, brackets: str) -> str:
    return re.sub(rf"[\\{brackets}]", r"\\\g<0>", text)


def _unescaped(text: str) -> str:
    return re.sub(r"\\([\\\[\]()])", r"\1", text)
