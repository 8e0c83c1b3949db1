"""Labels that differ only by case, spacing or the width of their letters are one label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from qtuning.tasks.data import TaskData
from qtuning.tasks.label_names import descriptions_in, with_names_renamed
from qtuning.tasks.labels import label_counts, with_labels_renamed

_OTHER_WIDTH = re.compile("[\uff01-\uffee]+")
"""Full-width Latin letters and half-width katakana, as East Asian keyboards type them."""


def labels_in_use(rows: TaskData) -> Counter[str]:
    """How many rows have each label, over all splits. A name that was given counts as one."""
    named = Counter(descriptions_in(rows.names).keys())
    return sum((Counter(label_counts(table)) for table in rows.splits.values()), named)


def usual_spellings(own: Mapping[str, int], known: Mapping[str, int]) -> dict[str, str]:
    """For each of the `own` labels that has a usual spelling other than its own, that spelling.

    Both arguments count rows by label. The usual spelling is the commonest `known` one, or else the commonest of `own`.
    A label that is known itself stays, so a task that already has two spellings keeps both.
    """
    ranked = sorted({*known, *own}, key=lambda one: (one in known, known.get(one, 0), own.get(one, 0), -len(one), one))
    usual = {_folded(label): label for label in ranked}
    return {label: usual[_folded(label)] for label in own if label not in known and usual[_folded(label)] != label}


def respelled(rows: TaskData, known: Mapping[str, int]) -> TaskData:
    """The rows with each label in its usual spelling, given how many rows the task has of each label."""
    names = usual_spellings(labels_in_use(rows), known)
    if not names:
        return rows
    shown = "; ".join(f"{old!r} as {new!r}" for old, new in sorted(names.items())[:5])
    note = f"Labels that differ only by case, spacing or a final .0 were read as one: {shown}."
    tables = {split: with_labels_renamed(table, names) for split, table in rows.splits.items()}
    return replace(rows, notes=(*rows.notes, note), names=with_names_renamed(rows.names, names), **tables)


def spelled_twice(labels: Collection[str]) -> list[str]:
    """Those of the labels that differ from another of them only by case or spacing."""
    counts = Counter(map(_folded, labels))
    return [label for label in labels if counts[_folded(label)] > 1]


def _folded(label: str) -> str:
    """A space between digits stays, since `1 12` and `11 2` are different codes. pandas writes `1` as `1.0`."""
    label = _OTHER_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), label)
    label = re.sub(r"^(-?\d+)\.0$", r"\1", label)
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(label.casefold().split()))
