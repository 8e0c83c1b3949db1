"""Reads task data from any source. `check`, `add`, `evaluate` and `watch` all come through here."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.columns import Roles, names_an_answer
from qtuning.tasks.data import SPLITS, TaskData
from qtuning.tasks.examples import Tally, find_roles, read_examples
from qtuning.tasks.joined import joined_labels
from qtuning.tasks.kinds import KINDS, kind_of
from qtuning.tasks.labels import mentions, schema_of
from qtuning.tasks.layouts.split_column import by_split_column
from qtuning.tasks.layouts.table import open_labelled
from qtuning.tasks.options import DEFAULT_OPTIONS, ReadOptions, known_encoding
from qtuning.tasks.sheet import Sheet, Source, spell
from qtuning.tasks.spelling import respelled, usual_spellings
from qtuning.tasks.splits import hold_out


def read_task(source: Any, options: ReadOptions = DEFAULT_OPTIONS, *, seed: int = 0) -> TaskData:
    """`source` is a path, an `s3://` URL, a Hub id, a table in memory, or a mapping of splits to such tables."""
    name, rows = read_unsplit(source, options)
    return with_test_rows(name, respelled(rows, {}), seed)


def read_unsplit(source: Any, options: ReadOptions) -> tuple[str, TaskData]:
    """The source's name for messages, and its rows in the splits that it gives them."""
    with open_labelled(source, options) as opened:
        parts = by_split_column(opened, options)
        data = read_splits(parts, find_roles(parts.train[0], options), options)
    if advice := joined_labels(data, options):
        data = replace(data, notes=(*data.notes, advice))
    return opened.name, data


def read_splits(opened: Source, roles: Roles, options: ReadOptions) -> TaskData:
    """Reads each split as the source gives it. Any of them may be empty."""
    tally, kind = Tally(), kind_of(roles)
    tables = dict.fromkeys(SPLITS, schema_of(roles).empty_table())
    for split in filter(opened.splits.get, SPLITS):
        sheets = opened.splits[split]
        if split != "train" and all(_is_unanswered(sheet, roles) for sheet in sheets):
            tally.remarks.append(f"{sheets[0].name} has no {kind.truth.removesuffix('s')}s, so it was left out.")
        else:
            tables[split] = _table(sheets, roles, options, tally)
    return TaskData(
        kind=kind.name,
        columns=roles,
        encoding=known_encoding(options),
        skipped=tally.skipped,
        origin=opened.origin,
        revision=opened.revision,
        notes=tuple(dict.fromkeys([*opened.notes, *tally.notes()])),
        **tables,
    )


def with_test_rows(name: str, data: TaskData, seed: int) -> TaskData:
    """The rows as a whole version. Without a test row that is new to training, some training rows are held out."""
    if not len(data.train):
        raise DataError(f"{name} has no training rows, and a first version needs them. Add some.")
    if len(data.labels) < KINDS[data.kind].fewest_labels:
        _refuse_one_label(name, data.labels)
        raise DataError(f"{name} has no row with a label. Label some.")
    if len(data.test) and len(data.scored):
        return data
    train, test = hold_out(data.train, seed)
    if not len(test):
        raise DataError(
            f"{name} has too few rows to keep any for testing: that takes two different texts"
            f"{' under one label' if data.labels else ''}. Add rows, or give a folder with train and test files."
        )
    return replace(data, train=train, test=pa.concat_tables([data.test, test]))


def read_rows(source: Any, options: ReadOptions = DEFAULT_OPTIONS) -> Iterator[dict[str, Any]]:
    """The rows of a file, or of a folder's train file, in order and before any split.

    A table with one label is refused only after its last row, since the rows may show what went wrong.
    """
    with open_labelled(source, options) as opened:
        roles, counts = find_roles(opened.train[0], options), Counter[str]()
        kind = kind_of(roles)
        with suppress(DataError):  # The second reading raises it, after the rows that come before it.
            for example in _examples(opened.train, roles, options, Tally()):
                counts.update(kind.labels_in(example[kind.truth]))
        names = usual_spellings(counts, {})
        for example in _examples(opened.train, roles, options, Tally()):
            yield example | {kind.truth: kind.renamed(example[kind.truth], names)}
    if len(labels := counts.keys() - names.keys()) < kind.fewest_labels:
        _refuse_one_label(opened.name, tuple(labels))


def read_labelled(source: Any, options: ReadOptions = DEFAULT_OPTIONS) -> pa.Table:
    """Rows to score a task on: all of a file, or the test split of a source that has one."""
    with open_labelled(source, options) as opened:
        sheets = opened.splits.get("test") or opened.train
        return _table(sheets, find_roles(sheets[0], options), options, Tally())


def _refuse_one_label(name: str, labels: Sequence[str]) -> None:
    if len(labels) == 1:
        raise DataError(f"{name} has only one label, {labels[0]!r}, and a classifier needs two. Add rows of another.")


def _examples(sheets: Sequence[Sheet], roles: Roles, options: ReadOptions, tally: Tally) -> Iterator[dict[str, Any]]:
    found = False
    for sheet in sheets:
        own = find_roles(sheet, options)
        if list(own) != list(roles):
            raise DataError(
                f"{sheet.name} has {' and '.join(own)}, but the training rows have {' and '.join(roles)}. "
                "Give every file the same columns."
            )
        for example in read_examples(sheet, own, options, tally):
            found = True
            yield example
    if not found:
        cause = f"only bad rows, such as {tally.first_skipped[-1]}" if tally.skipped else "a header and no rows"
        raise DataError(f"{sheets[0].name} has {cause}. Export it again.")


def _table(sheets: Sequence[Sheet], roles: Roles, options: ReadOptions, tally: Tally) -> pa.Table:
    schema = schema_of(roles)
    examples = _examples(sheets, roles, options, tally)
    batches = []
    labels: set[str] = set()
    while chunk := list(islice(examples, 2000)):
        batches.append(pa.RecordBatch.from_pylist(chunk, schema))
        labels.update(mentions(pa.table(batches[-1])).unique().to_pylist())
        if len(labels) > limits.LABELS:
            raise DataError(
                f"{sheets[0].name}: the column {roles[kind_of(roles).truth]!r} has more than the limit of "
                f"{limits.LABELS:,} labels. Choose another with --label, or read it as free text with --target."
            )
    return pa.Table.from_batches(batches, schema)


def _is_unanswered(sheet: Sheet, roles: Roles) -> bool:
    """True where a split's labels or targets are withheld, as in the test files of competitions."""
    kind = kind_of(roles)
    if kind.is_plain:
        return False
    if (column := roles[kind.truth]) not in sheet.columns:
        return bool(sheet.columns) and not (names_an_answer(sheet.columns) or sheet.entities)
    withheld = {"", "-1"} if column in sheet.class_names else {""}
    blanks = (isinstance(row, dict) and spell(row.get(column)).strip() in withheld for _, row in sheet.rows() if row)
    return next(blanks, False) and all(blanks)
