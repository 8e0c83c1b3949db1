"""Reads task data from any source. `check`, `add`, `evaluate` and `watch` all come through here."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.columns import Roles, names_an_answer, options_for
from qtuning.tasks.data import SPLITS, TaskData
from qtuning.tasks.examples import Tally, find_roles, read_examples
from qtuning.tasks.extras import names_in, pool_in, read_names, read_pool
from qtuning.tasks.joined import joined_labels
from qtuning.tasks.kinds import KINDS, kind_of
from qtuning.tasks.label_names import descriptions_in, require_meaningful
from qtuning.tasks.labels import labels_of, mentions, schema_of
from qtuning.tasks.layouts.split_column import by_split_column
from qtuning.tasks.layouts.table import open_labelled
from qtuning.tasks.options import DEFAULT_OPTIONS, INPUTS, Inherited, ReadOptions, known_encoding
from qtuning.tasks.sheet import Sheet, Source, spell
from qtuning.tasks.spelling import respelled, usual_spellings
from qtuning.tasks.splits import extra_named, hold_out, is_small


@dataclass(frozen=True)
class Sources:
    """Where a task's labelled rows, its labels' names and its unlabelled texts come from. Any may be None.

    Each is a path, an `s3://` URL, a Hub id, or a table in memory. The rows may also be a mapping of splits to tables.
    """

    rows: Any = None
    labels: Any = None
    unlabelled: Any = None


def read_task(source: Any, options: ReadOptions = DEFAULT_OPTIONS, *, seed: int = 0) -> TaskData:
    """`source` is a `Sources`, or the source of the rows alone."""
    name, rows = read_unsplit(source, options)
    return with_test_rows(name, respelled(rows, {}), seed)


def read_unsplit(source: Any, options: ReadOptions) -> tuple[str, TaskData]:
    """The source's name for messages, and its rows in the splits that it gives them."""

    def read(opened: Source) -> TaskData:
        data = read_splits(opened, find_roles(opened.train[0], options), options)
        return replace(data, notes=(*data.notes, advice)) if (advice := joined_labels(data, options)) else data

    return read_sources(source, options, read)


def read_sources(source: Any, options: ReadOptions, read: Callable[[Source], TaskData]) -> tuple[str, TaskData]:
    """Reads the labelled rows with `read`, if there are any, and adds the names and the pool."""
    given = source if isinstance(source, Sources) else Sources(source)
    if given.rows is None:
        first = given.unlabelled if given.labels is None else given.labels
        name = os.fspath(first) if isinstance(first, str | os.PathLike) else f"the {type(first).__name__}"
        data = _no_rows(str(Path(name).resolve()) if Path(name).exists() else name, options)
    else:
        with open_labelled(given.rows, options) as opened:
            name, parts = opened.name, by_split_column(_as_extra(opened, options), options)
            data = _with_found_extras(read(parts) if parts.splits else _no_rows(parts.origin, options), parts, options)
    if given.labels is not None:
        data = replace(data, names=read_names(given.labels, options))
    if given.unlabelled is not None:
        data = replace(data, unlabelled=read_pool(given.unlabelled, options))
    return name, data


def _no_rows(origin: str, options: ReadOptions) -> TaskData:
    empty = schema_of(("text", "label")).empty_table()
    return TaskData("classification", empty, empty, empty, origin=origin, encoding=known_encoding(options))


def _as_extra(opened: Source, options: ReadOptions) -> Source:
    """A lone file to append is the pool if it is called so and has no labels, as it would be in a folder."""
    is_lone = isinstance(options, Inherited) and options.appending and list(opened.splits) == ["train"]
    if is_lone and extra_named(Path(opened.name).name) == "unlabelled":
        sheet = opened.train[0]
        if not (sheet.entities or names_an_answer(sheet.columns) or options_for(sheet.columns, options).label):
            return replace(opened, splits={}, extras={"unlabelled": opened.train})
    return opened


def _with_found_extras(data: TaskData, opened: Source, options: ReadOptions) -> TaskData:
    """A folder's `labels` file may be another tool's, such as the names of numbered classes. It is then left out."""
    if pool := opened.extras.get("unlabelled"):
        data = replace(data, unlabelled=pool_in(pool, options))
    for sheet in opened.extras.get("labels", ())[:1]:
        names = None
        with suppress(DataError) if data.size else nullcontext():
            names = names_in(sheet)
        named, used = ({label.casefold() for label in side} for side in (descriptions_in(names), data.labels))
        appending = isinstance(options, Inherited) and options.appending
        if names is not None and data.takes_names and (appending or not used or named & used):
            return replace(data, names=names)
        if not data.size:
            raise DataError(f"{sheet.name} is not a list of labels. Give a name a line, or label and description.")
        return replace(data, notes=(*data.notes, f"{sheet.name} does not name this task's labels, and was left out."))
    return data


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
    """The rows as a whole version. Without a test split, some training rows are held out, unless they are too few."""
    if not len(data.train) and data.names is None:
        advice = "Add some, or name its labels with --labels." if data.unlabelled is not None else "Add some."
        raise DataError(f"{name} has no training rows, and a first version needs them. {advice}")
    if len(data.labels) < KINDS[data.kind].fewest_labels:
        _refuse_one_label(name, data.labels)
        raise DataError(f"{name} has no row with a label. Label some.")
    require_fitting_extras(data)
    if len(data.test):
        return data
    if not len(data.train) or is_small(data.train):
        return replace(data, own_test=False, filling=True)
    train, test = hold_out(data.train, seed)
    if not len(test):
        raise DataError(
            f"{name} has too few rows to keep any for testing: that takes two different texts"
            f"{' under one label' if data.labels else ''}. Add rows, or give a folder with train and test files."
        )
    return replace(data, train=train, test=test, own_test=False)


def require_fitting_extras(data: TaskData) -> None:
    """Refuses names and a pool that do not go with the rows."""
    if data.names is not None and not data.takes_names:
        raise DataError("--labels goes with single texts that have one label each, and this task is of another shape.")
    require_meaningful(data.names, labels_of(data.train))
    inputs = [column for column in INPUTS if column in data.train.column_names]
    if data.unlabelled is not None and data.unlabelled.column_names != inputs:
        has, needs = (" and ".join(columns) for columns in (data.unlabelled.column_names, inputs))
        raise DataError(
            f"The unlabelled rows have {has}, but the task has {needs}. Choose with --text and --text-pair."
        )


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
