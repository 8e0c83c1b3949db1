"""The labels that a task knows by name, with or without rows.

They are kept as a table of `text` and `label`, where the text is the label's description, or else its name.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.tasks.labels import schema_of

_WORDY = re.compile(r"[^\W\d_]{2}|[^\W\x00-\x7f]")


def names_table(descriptions: Mapping[str, str]) -> pa.Table:
    """From each label's description, which may be empty."""
    rows = [{"text": descriptions[label].strip() or label, "label": label} for label in sorted(descriptions)]
    return pa.Table.from_pylist(rows, schema_of(("text", "label")))


def descriptions_in(names: pa.Table | None) -> dict[str, str]:
    """Undoes `names_table`."""
    rows: list[dict[str, Any]] = [] if names is None else names.to_pylist()
    return {row["label"]: "" if row["text"] == row["label"] else row["text"] for row in rows}


def label_texts(labels: Iterable[str], names: pa.Table | None) -> list[str]:
    """What the model reads for each label: `lost_card` or `LostCard` in plain words, and any description."""
    descriptions, texts = descriptions_in(names), []
    for label in labels:
        words, description = re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label).strip(), descriptions.get(label)
        texts.append(words if not description else f"{words}: {description}" if _WORDY.search(label) else description)
    return texts


def with_names_renamed(names: pa.Table | None, renamed: Mapping[str, str | None]) -> pa.Table | None:
    """A label that is merged into one with a description takes that description."""
    if names is None or not renamed:
        return names
    found: dict[str, str] = {}
    for old, description in sorted(descriptions_in(names).items(), key=lambda item: item[0] in renamed):
        if (new := renamed.get(old, old)) is not None:
            found[new] = found.get(new) or description
    return names_table(found)


def require_meaningful(names: pa.Table | None, with_rows: Collection[str]) -> None:
    """Refuses a label of which nothing is known: no row, no description, and a name such as `3`, `B` or `class_1`."""
    descriptions = descriptions_in(names)
    letters = {label: re.sub(r"[\W\d_]", "", label).casefold() for label in {*descriptions, *with_rows}}
    uses = Counter(letters.values())
    bare = (label for label, description in descriptions.items() if not description and label not in with_rows)
    if empty := [label for label in bare if not _WORDY.search(label) or uses[letters[label]] > 1]:
        raise DataError(
            f"The name{'s' * bool(empty[1:])} {', '.join(map(repr, empty[:5]))} cannot tell the model what belongs "
            "there. Give each such label a description, in a table of label and description, or some labelled rows."
        )
