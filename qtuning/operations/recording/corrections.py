"""Checks one correction against the task that it is for. The server and the watcher apply the same rules."""

from collections.abc import Mapping
from typing import Any

from qtuning.errors import DataError
from qtuning.tasks.kinds import KINDS, Kind
from qtuning.tasks.options import Inherited
from qtuning.tasks.reader import read_labelled

TRUTHS = tuple(kind.truth for kind in KINDS.values() if not kind.is_plain)


def checked_correction(given: Mapping[str, Any], kind: Kind, paired: bool) -> dict[str, Any]:
    """The correction as a row of the task: its texts, and its truth as the reader of files would read it."""
    if kind.is_plain:
        raise DataError("This task is plain text, so it has no answer to correct.")
    columns = ["text", *(["text_pair"] if paired else []), kind.truth]
    if [name for name in ("text", "text_pair", *TRUTHS) if given.get(name) is not None] != columns:
        raise DataError(f"A correction for this task has exactly these fields besides the task: {', '.join(columns)}.")
    options = Inherited(label_separator="", text_pair="text_pair" if paired else None, **kind.reading)
    try:
        (row,) = read_labelled([{name: given[name] for name in columns}], options).to_pylist()
    except DataError as error:
        cause = str(error).partition(": ")[2].partition(", or pass --")[0].rstrip(".") or "it is empty. Fill it in"
        raise DataError(f"The correction cannot be read: {cause}.") from error
    return dict(row)
