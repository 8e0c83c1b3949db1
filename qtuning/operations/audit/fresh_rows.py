"""Reads rows that a task has not stored, with or without their labels, as the task's own were read."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.operations.curate.arrival import inheriting
from qtuning.scratch import scratch_folder
from qtuning.tasks.data import TaskData
from qtuning.tasks.examples import find_roles
from qtuning.tasks.inputs import read_inputs
from qtuning.tasks.kinds import kind_of
from qtuning.tasks.layouts.table import open_labelled
from qtuning.tasks.options import INPUTS, ReadOptions
from qtuning.tasks.reader import read_labelled
from qtuning.tasks.sheet import Fault, spell
from qtuning.tasks.spelling import labels_in_use, respelled


@contextmanager
def rereadable(source: Any) -> Iterator[Any]:
    """The source, or a temporary copy of it if it is standard input or a pipe, which can be read only once."""
    path = Path(source) if isinstance(source, str | PathLike) else None
    if path is None or not (source == "-" or path.is_fifo()):
        yield source
        return
    with scratch_folder() as scratch:
        with (scratch / "input").open("wb") as copy:
            if source == "-":
                shutil.copyfileobj(sys.stdin.buffer, copy)
            else:
                copy.write(path.read_bytes())
        yield scratch / "input"


def has_truths(own: TaskData, source: Any, options: ReadOptions) -> bool:
    """Whether any row has a label or a target."""
    inherited = replace(inheriting(options, own), appending=True)
    with open_labelled(source, inherited) as opened:
        for sheet in opened.splits.get("test") or opened.train:
            try:
                roles = find_roles(sheet, inherited)
            except DataError:  # It may have the task's column of texts, and not that of labels.
                roles = find_roles(sheet, inheriting(options, own, INPUTS))
            if not (kind := kind_of(roles)).is_plain:
                blanks = ("", "-1") if roles[kind.truth] in sheet.class_names else ("",)
                cells = (row.get(roles[kind.truth]) for _, row in sheet.rows() if not isinstance(row, Fault))
                if any(spell(cell).strip() not in blanks for cell in cells):
                    return True
    return False


def labelled_rows(own: TaskData, source: Any, options: ReadOptions) -> pa.Table:
    """The rows, with the task's spelling of the labels."""
    table = read_labelled(source, inheriting(options, own))
    fresh = TaskData(kind_of(table.column_names).name, table.slice(0, 0), table.slice(0, 0), table)
    return respelled(fresh, labels_in_use(own)).test


def text_batches(own: TaskData, source: Any, options: ReadOptions) -> Iterator[pa.Table]:
    """The texts alone, a batch at a time, without the blank ones."""
    for batch in read_inputs(source, inheriting(options, own, INPUTS)):
        table = pa.table({"text": batch.texts, **({} if batch.pairs is None else {"text_pair": batch.pairs})})
        if len(filled := table.filter([bool(text.strip()) for text in batch.texts])):
            yield filled


def texts_of(table: pa.Table) -> list[list[str]]:
    """The column of texts, and that of second texts if there is one."""
    return [table[name].to_pylist() for name in INPUTS if name in table.column_names]
