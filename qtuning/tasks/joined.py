"""Finds labels that are really several, joined by a separator that the user did not name."""

from collections import Counter

from qtuning.errors import DataError
from qtuning.tasks.columns import PLURAL_LABELS, fold
from qtuning.tasks.data import TaskData
from qtuning.tasks.labels import labels_of
from qtuning.tasks.options import ReadOptions

_MARKS = "#|;,"


def joined_labels(data: TaskData, options: ReadOptions) -> str | None:
    """What to tell the user if each part of some label recurs in others, and one part is a label by itself.

    Names often have spaces, so a space counts only under a plural header, such as `Tags`.
    """
    if options.label_separator is not None or "label" not in data.columns:
        return None
    labels = _labels(data)
    plural = fold(data.columns["label"]) in PLURAL_LABELS | {"labels"}
    for mark in _MARKS + " " if plural else _MARKS:
        parts = {label: _parts(label, mark) for label in sorted(labels)}
        uses = Counter(part for found in parts.values() for part in found)
        for label, found in parts.items():
            if len(found) > 1 and found & labels and all(uses[part] > 1 for part in found):
                return _advice(label, mark)
    return None


def refuse_joined_labels(data: TaskData, options: ReadOptions) -> None:
    """Refuses to learn what `check` only warns of."""
    if advice := joined_labels(data, options):
        raise DataError(advice)


def refuse_joined_additions(more: TaskData, task: TaskData, options: ReadOptions) -> None:
    """Refuses a new label that is nothing but several of the task's labels with a separator between them."""
    if options.label_separator == "":
        return
    known = _labels(task)
    for label in sorted(_labels(more) - known):
        for mark in _MARKS + " " if "labels" in task.columns else _MARKS:
            if len(found := _parts(label, mark)) > 1 and found <= known:
                raise DataError(_advice(label, mark))


def _labels(data: TaskData) -> set[str]:
    return {label for table in data.splits.values() for label in labels_of(table)}


def _parts(label: str, mark: str) -> set[str]:
    return {part.strip() for part in label.split(mark)} - {""}


def _advice(label: str, mark: str) -> str:
    return (
        f"{label!r} looks like several labels, and is not learned until you say which it is. "
        f"Pass --label-separator '{mark}' to split such labels, or --label-separator '' to keep them whole."
    )
