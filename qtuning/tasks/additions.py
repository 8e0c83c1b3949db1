"""Reads rows that are to join a task. They may come back from `review` or `rows`, by way of a spreadsheet."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from qtuning.errors import NoLabelsError
from qtuning.tasks.data import TaskData
from qtuning.tasks.examples import find_roles
from qtuning.tasks.guards import unguarded
from qtuning.tasks.joined import refuse_joined_additions, refuse_joined_labels
from qtuning.tasks.kinds import KINDS, kind_of
from qtuning.tasks.labels import mentions
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.reader import read_sources, read_splits
from qtuning.tasks.sheet import Fault, Row, Sheet, Source, is_blank, spell
from qtuning.tasks.splits import split_called

_OUR_COLUMNS = ("split", "predicted", "why")


def read_additions(source: Any, options: ReadOptions, task: TaskData | None) -> tuple[TaskData, int]:
    """Reads rows to append. Returns them by split, with the number that were skipped for lack of a label or target."""
    guarded, unanswered = _guard_like(task), set[tuple[str, int]]()
    ignored = _OUR_COLUMNS if task and KINDS[task.kind].is_plain else ()

    def read(opened: Source) -> TaskData:
        splits = {}
        for split, sheets in _by_split(opened).items():
            cleaned = [_cleaned(sheet, options, guarded, ignored, unanswered) for sheet in sheets]
            splits[split] = [sheet for sheet in cleaned if any(row for _, row in sheet.rows())]
        first = next((sheet for sheets in splits.values() for sheet in sheets), None)
        if first is None:
            cause = "no row with a label or a target" if unanswered else "no rows"
            raise NoLabelsError(f"{opened.name} has {cause}, so there is nothing to append. Fill some in.")
        return read_splits(replace(opened, splits=splits), find_roles(first, options), options)

    _, rows = read_sources(source, options, read)
    if task:
        refuse_joined_additions(rows, task, options)
    else:
        refuse_joined_labels(rows, options)
    if unanswered:
        note = f"Rows without a {KINDS[rows.kind].truth.removesuffix('s')} were skipped: {len(unanswered):,}."
        rows = replace(rows, notes=(*rows.notes, note + KINDS[rows.kind].blank_advice))
    return rows, len(unanswered)


def _by_split(opened: Source) -> Mapping[str, Sequence[Sheet]]:
    """The source's sheets by split. A lone file called `test.csv` is a test file, as it would be in a folder."""
    split = split_called(PurePosixPath(opened.name).name.partition(".")[0])
    return {split: opened.train} if split and list(opened.splits) == ["train"] else opened.splits


def _guard_like(task: TaskData | None) -> set[str]:
    """The task's values whose leading apostrophe is their own, and must not be removed as a formula guard.

    A value is left out if the task also has it without the apostrophe.
    """
    tables = task.splits.values() if task else ()
    columns = [one if one.type == pa.string() else mentions(table) for table in tables for one in table.columns]
    values = {value for column in columns for value in column.filter(pc.starts_with(column, "'")).to_pylist()}
    bare = pa.array([unguarded(value) for value in values if unguarded(value) != value], pa.string())
    twins = {value for column in columns for value in column.filter(pc.is_in(column, bare)).to_pylist()}
    return {value for value in values if unguarded(value) not in twins}


def _cleaned(
    sheet: Sheet, options: ReadOptions, kept: set[str], ignored: Collection[str], unanswered: set[tuple[str, int]]
) -> Sheet:
    """Removes the formula guards from a sheet, and its rows without an answer, which are added to `unanswered`."""
    roles = find_roles(sheet, options)
    kind = kind_of(roles)
    column = roles[kind.truth]
    blanks = ("", "-1") if column in sheet.class_names else ("",)

    def bare(cell: Any) -> Any:
        return unguarded(cell) if isinstance(cell, str) and cell not in kept else cell

    def rows() -> Iterator[Row]:
        for number, row in sheet.rows():
            if isinstance(row, Fault):
                yield number, row
            elif not kind.is_plain and spell(row.get(column)).strip() in blanks:
                unanswered.update([] if is_blank(row.get(roles["text"])) else [(sheet.name, number)])
            else:
                cells = ((key, value) for key, value in row.items() if key not in ignored)
                yield number, {key: bare(value) if sheet.from_cells else value for key, value in cells}

    return replace(sheet, rows=rows, columns=[name for name in sheet.columns if name not in ignored])
