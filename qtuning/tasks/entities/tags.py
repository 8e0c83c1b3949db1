"""Entities as a tag for each token, in BIO, IOB1, BILOU or BIOES, or as bare labels between `O`s."""

import re
from collections.abc import Collection, Sequence

from qtuning.records import Entity
from qtuning.tasks.sheet import Fault

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BILUESM])[-_](\S.*)")


def is_tag(value: object) -> bool:
    return isinstance(value, str) and (value == OUTSIDE or bool(_PREFIXED.fullmatch(value)))


def are_tags(values: Collection[object]) -> bool:
    """Whether values can be nothing but tags: nearly all are, and they include `O` and another."""
    found = [value for value in values if is_tag(value)]
    return len(found) >= 0.9 * len(values) and OUTSIDE in found and len(set(found)) > 1


def tagged_spans(text: str, tokens: Sequence[str], tags: Sequence[str]) -> list[Entity] | Fault:
    """The entities of a text that consists of these tokens. One decoding suits all of the schemes."""
    if len(tokens) != len(tags):
        return Fault(f"it has {len(tokens):,} tokens and {len(tags):,} tags", "Give each token one tag")
    entities, open_label, end = list[Entity](), None, 0
    for token, tag in zip(tokens, tags, strict=True):
        if (start := text.find(token, end)) < 0:
            return Fault(f"its token {token[:40]!r} is not in its text", "Correct one of them")
        end = start + len(token)
        place, label = match.groups() if (match := _PREFIXED.fullmatch(tag)) else ("I", tag)
        if tag != OUTSIDE and place not in "BUS" and label == open_label:
            entities[-1]["end"] = end
        elif tag != OUTSIDE:
            entities.append({"start": start, "end": end, "label": label})
        open_label = None if tag == OUTSIDE or place in "LUES" else label
    return entities
