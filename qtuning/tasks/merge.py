"""A task's next version from an append or a relabel. Neither moves a known row to another split."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtuning.errors import DataError, NotFoundError
from qtuning.records import Relabel, RowChanges
from qtuning.tasks import limits
from qtuning.tasks.data import SPLITS, TaskData
from qtuning.tasks.extras_merge import with_extras_added, with_extras_counted
from qtuning.tasks.kinds import KINDS, Kind, kind_of
from qtuning.tasks.label_names import with_names_renamed
from qtuning.tasks.labels import label_counts, labels_of, only_among, truths_of, with_labels_renamed, with_truths
from qtuning.tasks.reader import require_fitting_extras, with_test_rows
from qtuning.tasks.sheet import spell
from qtuning.tasks.spelling import labels_in_use
from qtuning.tasks.splits import hold_out, is_small
from qtuning.tasks.stratification import TEST_SHARE
from qtuning.tasks.twins import fingerprints, twin_keys

FILLED_ROWS = 200

Given = dict[int, list[tuple[str, dict[str, Any]]]]
"""By fingerprint, the split and the row of each mention of a text."""


def appended(base: TaskData | None, more: TaskData, seed: int) -> tuple[TaskData, RowChanges]:
    """A known text gets its new label where it is. A new one goes into training, unless it was given as a test or
    validation row, or has a twin there. Rows of a new label are split as a first version's are.
    """
    if base is None:
        first = with_test_rows("With no version to append to, it", more, seed)
        return first, with_extras_counted(RowChanges(added=first.size, new_labels=tuple(first.labels)), None, first)
    if not more.size:
        return checked(base, with_extras_added(replace(base, notes=more.notes), more))
    _require_same_shape(base, more)
    kind, given = KINDS[base.kind], Given()
    for split, table in more.splits.items():
        for key, row in zip(fingerprints(table).tolist(), table.to_pylist(), strict=True):
            given.setdefault(key, []).append((split, row))
    tables, corrected, known = _corrected(base, given)
    fresh = _fresh_rows({key: rows for key, rows in given.items() if key not in known}, kind, base.train.schema)
    fresh = beside_twins(tables, fresh)
    if base.filling:
        fresh = filling_test(tables, fresh, seed)
    elif kind.has_labels:
        settled = pa.array(only_among(fresh["train"], [*labels_of(base.train), *labels_of(fresh["test"])]))
        settled = pc.or_(settled, pa.array(np.isin(twin_keys(fresh["train"]), twin_keys(tables["train"]))))
        if not pc.all(settled, min_count=0).as_py():
            train, test = hold_out(fresh["train"].filter(pc.invert(settled)), seed)
            fresh["train"] = pa.concat_tables([fresh["train"].filter(settled), train])
            fresh["test"] = pa.concat_tables([fresh["test"], test])

    notes = list(more.notes)
    if untaught := corrected["test"] + corrected["validation"]:
        notes.append(f"Corrections to test or validation rows mend the score, and teach nothing: {untaught:,}.")
    if kind.has_labels and (
        torn := sum(len({spell(row[kind.truth]) for _, row in rows}) > 1 for rows in given.values())
    ):
        notes.append(f"Texts that it gives under two labels get the last that changes them: {torn:,}.")
    merged = {split: pa.concat_tables([tables[split], fresh[split]]) for split in SPLITS}
    version = replace(base, notes=tuple(notes), skipped=more.skipped, encoding=more.encoding or base.encoding, **merged)
    counts = {"added": sum(map(len, fresh.values())), "corrected": corrected.total()}
    return checked(base, with_extras_added(version, more), **counts)


def filling_test(known: Mapping[str, pa.Table], fresh: Mapping[str, pa.Table], seed: int) -> dict[str, pa.Table]:
    """The `fresh` rows by split, for a task that began with no test split.

    Once it is no longer small, up to half of the new training rows go to testing, until a fifth of all rows are there
    or `FILLED_ROWS`. Rows that were trained on never do.
    """
    train, test = (pa.concat_tables([known[split], fresh[split]]) for split in ("train", "test"))
    wanted = min(round(TEST_SHARE * (len(train) + len(test))), FILLED_ROWS) - len(test)
    if is_small(pa.concat_tables([train, test])) or wanted <= 0:
        return dict(fresh)
    kind, keys = kind_of(train.column_names), twin_keys(fresh["train"], seed).tolist()
    labels = [kind.labels_in(truth) for truth in truths_of(fresh["train"])]
    trained, tested, copies = Counter(label_counts(train)), Counter(label_counts(test)), Counter(keys)
    candidates = {key: own for key, own in sorted(zip(keys, labels, strict=True)) if copies[key] == 1}
    for key in twin_keys(known["train"], seed).tolist():
        candidates.pop(key, None)
    moved = []
    for _ in range(min(wanted, len(keys) // 2)):  # The labels with the smallest share in testing go first.
        spare = [key for key, own in candidates.items() if all(trained[label] > own.count(label) for label in own)]
        if not spare:
            break
        key = min(
            spare, key=lambda key: min(((tested[n] + 1) / trained[n] for n in candidates[key]), default=TEST_SHARE)
        )
        trained.subtract(own := candidates.pop(key))
        tested.update(own)
        moved.append(key)
    held = pa.array(np.isin(np.array(keys, np.uint64), np.array(moved, np.uint64)))
    test = pa.concat_tables([fresh["test"], fresh["train"].filter(held)])
    return {**fresh, "train": fresh["train"].filter(pc.invert(held)), "test": test}


def relabelled(base: TaskData, relabel: Relabel) -> tuple[TaskData, RowChanges]:
    if not KINDS[base.kind].has_labels:
        raise DataError(f"A {base.kind} task has no labels to change. Correct its rows with `qtuning add --append`.")
    kind, names = KINDS[base.kind], {relabel.old: relabel.new}
    changed = Counter[str]()
    for truth in (truth for table in base.splits.values() for truth in truths_of(table)):
        if (new := kind.renamed(truth, names)) != truth:
            changed["dropped" if new is None else "corrected"] += 1
    tables = {split: with_labels_renamed(table, names) for split, table in base.splits.items()}
    version = replace(base, notes=(), skipped=0, names=with_names_renamed(base.names, names), **tables)
    return checked(base, version, **changed)


def beside_twins(known: Mapping[str, pa.Table], fresh: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
    """The `fresh` rows by split, with each training row whose twins are all held out moved to their split."""
    moved = dict(fresh)
    if not len(fresh["train"]):
        return moved
    trained = twin_keys(known["train"])
    for split in ("test", "validation"):
        held_out = np.concatenate([twin_keys(side[split]) for side in (known, fresh)])
        moves = np.isin(twin_keys(moved["train"]), np.setdiff1d(held_out, trained))
        moved[split] = pa.concat_tables([moved[split], moved["train"].filter(pa.array(moves))])
        moved["train"] = moved["train"].filter(pa.array(~moves))
    return moved


def without_repeats(rows: TaskData, earlier: TaskData) -> TaskData:
    """The rows that `earlier` does not have with the same text and the same truth."""

    def said(table: pa.Table) -> list[tuple[int, str]]:
        return list(zip(fingerprints(table).tolist(), map(spell, truths_of(table)), strict=True))

    old = {row for table in earlier.splits.values() for row in said(table)}
    masks = {split: pa.array([row not in old for row in said(t)], pa.bool_()) for split, t in rows.splits.items()}
    return replace(rows, **{split: table.filter(masks[split]) for split, table in rows.splits.items()})


def require_label(task: str, data: TaskData, label: str) -> None:
    if KINDS[data.kind].has_labels:
        labels = sorted(labels_in_use(data))
        if label not in labels:
            nearest = get_close_matches(label, labels, n=1, cutoff=0)[0]
            raise NotFoundError(f"{task} has no label {label!r}. Did you mean {nearest!r}?")


def require_learnable(version: TaskData) -> None:
    labels, kind = version.labels, KINDS[version.kind]
    if not kind.fewest_labels <= len(labels) <= limits.LABELS:
        left = ("no label", "only one label", f"more than the limit of {limits.LABELS:,} labels")[min(2, len(labels))]
        raise DataError(
            f"That would leave the task with {left} in training. Keep from {kind.fewest_labels} to {limits.LABELS:,}."
        )
    require_fitting_extras(version)
    if not len(version.test) and not version.filling:
        raise DataError("That would leave the task with no test row. Append a test file first.")


def _require_same_shape(base: TaskData, more: TaskData) -> None:
    has, needs = (" and ".join(side.train.column_names) for side in (more, base))
    if ("label" in base.train.column_names) and ("labels" in more.train.column_names):
        raise DataError(
            "Some of the rows to append have several labels, but the task has one a row. To change that, write it "
            "out with `qtuning rows`, add these rows to the file, and add that with --replace."
        )
    if has != needs:
        raise DataError(
            f"The rows to append have {has}, but the task has {needs}. "
            "Name their columns with --text, --text-pair, and --label, --target or --entities."
        )


def _corrected(base: TaskData, given: Given) -> tuple[dict[str, pa.Table], Counter[str], set[int]]:
    """The base's splits with the given labels, how many rows of each that changed, and the texts that it knows."""
    kind, wanted = KINDS[base.kind], np.array(list(given), dtype=np.uint64)
    places: defaultdict[int, list[tuple[str, int]]] = defaultdict(list)
    for split, table in base.splits.items():
        keys = fingerprints(table)
        for row in np.flatnonzero(np.isin(keys, wanted)).tolist():
            places[int(keys[row])].append((split, row))
    if kind.is_plain or not places:
        return base.splits, Counter(), set(places)
    truths = {split: table[kind.truth].to_pylist() for split, table in base.splits.items()}
    corrected: Counter[str] = Counter()
    for key, twins in places.items():
        texts = [base.splits[split]["text"][row].as_py() for split, row in twins]
        had = [kind.moved(truths[split][row], text, texts[0]) for (split, row), text in zip(twins, texts, strict=True)]
        said = [kind.moved(row[kind.truth], row["text"], texts[0]) for _, row in given[key]]
        # Saying again what some twins have changes nothing, except that one label settles a conflict between them.
        news = [truth for truth in said if truth not in had] or said * (
            kind.has_labels and said.count(said[0]) == len(said)
        )
        for (split, row), text, old in zip(twins, texts, had, strict=True) if news else ():
            corrected[split] += old != news[-1]
            truths[split][row] = kind.moved(news[-1], texts[0], text)
    tables = {s: with_truths(table, truths[s]) for s, table in base.splits.items()}
    return tables, corrected, set(places)


def _fresh_rows(given: Given, kind: Kind, schema: pa.Schema) -> dict[str, pa.Table]:
    """A text joins once, in the last split that names it: with its last label, or with each of its targets."""
    rows: dict[str, list[dict[str, Any]]] = {split: [] for split in SPLITS}
    for mentions in given.values():
        split, last = mentions[-1]
        one_each = {spell(row[kind.truth]): row for _, row in mentions}.values()
        rows[split] += [last] if kind.has_labels or kind.is_plain else one_each
    return {split: pa.Table.from_pylist(rows[split], schema) for split in SPLITS}


def checked(base: TaskData, version: TaskData, **counts: int) -> tuple[TaskData, RowChanges]:
    """The version, if it can be learned, and how it differs from `base`, given the counts of its changed rows."""
    require_learnable(version)
    changes = RowChanges(new_labels=tuple(sorted({*version.labels} - {*base.labels})), **counts)
    return version, with_extras_counted(changes, base, version)
