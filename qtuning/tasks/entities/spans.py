"""Spans of a text: checking them, and carrying them to the same text in another spacing."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise

from qtuning.records import Entity
from qtuning.tasks.sheet import Fault
from qtuning.tasks.twins import plain_form


def checked(text: str, entities: Iterable[Entity]) -> list[Entity] | Fault:
    """The entities in order, each once and without the white space at its ends."""
    found = set()
    for entity in entities:
        start, end = entity["start"], entity["end"]
        if not 0 <= start < end <= len(text):
            cause = f"the entity from {start} to {end} does not lie within its text of {len(text):,} characters"
            return Fault(cause, "Correct its offsets")
        if not (words := text[start:end]).strip():
            return Fault(f"the entity from {start} to {end} is only white space", "Correct its offsets")
        found.add((end - len(words.lstrip()), start + len(words.rstrip()), entity["label"]))
    for first, second in pairwise(ordered := sorted(found)):
        if second[0] < first[1]:
            both = " and ".join(f"{text[start:end][:40]!r} ({label})" for start, end, label in (first, second))
            return Fault(f"the entities {both} overlap", "Keep one, or learn nested entities as two tasks")
    return [{"start": start, "end": end, "label": label} for start, end, label in ordered]


def moved(entities: list[Entity], source: str, text: str) -> list[Entity]:
    """The entities of `source` as spans of `text`, which differs from it only by case, spacing or Unicode form."""
    if source == text:
        return entities

    def letters(whole: str, end: int) -> int:
        return len(plain_form(whole[:end]).replace(" ", ""))

    def place(offset: int, *, last: bool) -> int:
        """The first or the last offset in `text` that has as many letters before it."""
        search = bisect_right if last else bisect_left
        return search(range(len(text) + 1), letters(source, offset), key=lambda end: letters(text, end)) - last

    def end_of(entity: Entity) -> int:
        return len(text[: place(entity["end"], last=True)].rstrip())

    return [{"start": place(one["start"], last=True), "end": end_of(one), "label": one["label"]} for one in entities]
