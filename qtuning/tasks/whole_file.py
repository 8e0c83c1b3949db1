"""A task's next version from a whole file: a three-way merge of the file, the file before it, and the live rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtuning.records import Relabel, RowChanges
from qtuning.tasks.data import SPLITS, TaskData
from qtuning.tasks.extras_merge import with_extras_counted
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.labels import truths_of, with_truths
from qtuning.tasks.merge import beside_twins
from qtuning.tasks.report import some_of
from qtuning.tasks.twins import fingerprints, twin_keys

MOST_LOST = 0.2
"""The share of its rows that a task may lose, or have relabelled, without `--replace`."""

Truths = dict[int, list[Any]]
"""By the fingerprint of a text, the truth of each row that has it."""


def with_edits(file: TaskData, previous: TaskData | None, live: TaskData, relabels: Sequence[Relabel]) -> TaskData:
    """The file, with the appends and relabels that made `live` from the `previous` file.

    A row that is as it was in the previous file keeps what the edits made of it. Where the file itself has added,
    changed or removed a row, the file wins. Rows that only an append brought stay in their splits.
    """
    kind = KINDS[file.kind]
    had, has, now = (_truths(rows) if rows else Truths() for rows in (previous, file, live))
    names = _new_names(relabels, file, had, has, now)
    texts = {key: text for own in live.splits.values() for key, text in zip(*_keys_and_texts(own), strict=True)}

    def merged(key: int, text: str, truth: Any) -> Any:
        if truth in now.get(key, ()):
            return truth
        renamed = kind.renamed(truth, names)
        if truth not in had.get(key, ()) or renamed in now.get(key, ()):
            return renamed
        return kind.moved(now[key][-1], texts[key], text) if key in now else None

    tables, appended = {}, {}
    for split, table in file.splits.items():
        tables[split] = with_truths(table, [*map(merged, *_keys_and_texts(table), truths_of(table))])
        keys = fingerprints(own := live.splits[split]).tolist()
        appended[split] = own.filter(pa.array([key not in had and key not in has for key in keys], pa.bool_()))
    appended = beside_twins(tables, appended)
    return replace(file, **{split: pa.concat_tables([tables[split], appended[split]]) for split in SPLITS})


def keeping_trained(file: TaskData, live: TaskData) -> TaskData:
    """For a task whose test split is filling, the file with no test row that the live version was trained on."""
    trained = pa.array(np.isin(twin_keys(file.test), twin_keys(live.train)))
    train = pa.concat_tables([file.train, file.test.filter(trained)])
    tested = pa.array(np.isin(twin_keys(train), twin_keys(live.scored)))
    test = pa.concat_tables([file.test.filter(pc.invert(trained)), train.filter(tested)])
    return replace(file, train=train.filter(pc.invert(tested)), test=test, filling=True)


def changes_between(old: TaskData, new: TaskData) -> RowChanges:
    """Versions with different columns share no row."""
    had, has = _truths(old), _truths(new)
    shared = had.keys() & has.keys() if old.train.column_names == new.train.column_names else set()
    changes = RowChanges(
        added=sum(len(truths) for key, truths in has.items() if key not in shared),
        corrected=sum(truth not in had[key] for key in shared for truth in has[key]),
        dropped=sum(len(truths) for key, truths in had.items() if key not in shared),
        new_labels=tuple(sorted({*new.labels} - {*old.labels})),
    )
    return with_extras_counted(changes, old, new)


def losses(old: TaskData, new: TaskData, changes: RowChanges) -> list[str]:
    """What would be lost, as phrases, where that is more than an edited file may cost a task."""
    rows, found = old.size, []
    if lost := sorted({*old.labels} - {*new.labels}):
        found.append(f"lose the label{'s' if lost[1:] else ''} {some_of([*map(repr, lost)])}")
    if changes.dropped > MOST_LOST * rows:
        found.append(f"lose {changes.dropped:,} of its {rows:,} rows")
    if changes.corrected > MOST_LOST * (known := rows - changes.dropped):
        truth = KINDS[old.kind].truth.removesuffix("s")
        found.append(f"change the {truth} of {changes.corrected:,} of the {known:,} rows that stay")
    return found


def same_rows(first: TaskData, second: TaskData) -> bool:
    """Whether each split has the same rows, in any order."""

    def ordered(table: pa.Table) -> pa.Table:
        return table.take(np.argsort(fingerprints(table), kind="stable"))

    pairs = zip(first.tables.values(), second.tables.values(), strict=False)
    return first.tables.keys() == second.tables.keys() and all(
        ordered(one).equals(ordered(other)) for one, other in pairs
    )


def _keys_and_texts(table: pa.Table) -> tuple[list[int], list[str]]:
    return fingerprints(table).tolist(), table["text"].to_pylist()


def _truths(rows: TaskData) -> Truths:
    found: Truths = defaultdict(list)
    for table in rows.splits.values():
        for key, truth in zip(fingerprints(table).tolist(), truths_of(table), strict=True):
            found[key].append(truth)
    return dict(found)


def _new_names(
    relabels: Sequence[Relabel], file: TaskData, had: Truths, has: Truths, now: Truths
) -> dict[str, str | None]:
    """What the relabels make of each label in the file.

    A file may have caught up with them, as when two labels were swapped and the file was written from the new rows. So
    a label stays as it is where most of the known rows that have it in the file also have it in the live version.
    """
    kind, names = KINDS[file.kind], dict[str, str | None]()
    for relabel in relabels:
        names = {old: relabel.new if new == relabel.old else new for old, new in names.items()}
        names.setdefault(relabel.old, relabel.new)
    agreement = Counter[str]()
    for key in has.keys() & (had.keys() | now.keys()) if names else ():
        live = {label for truth in now.get(key, ()) for label in kind.labels_in(truth)}
        for label in {label for truth in has[key] for label in kind.labels_in(truth)}:
            agreement[label] += 1 if label in live else -1
    return {old: new for old, new in names.items() if agreement[old] <= 0}
