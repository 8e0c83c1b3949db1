"""What `check` says about a task before anything is trained."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtuning.records import Record, TaskKind
from qtuning.tasks.data import TaskData
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.labels import label_counts, label_numbers
from qtuning.tasks.twins import fingerprints, plain_form, twin_keys

FEW_ROWS = 30
IMBALANCE = 10


class SplitReport(Record):
    rows: int
    labels: dict[str, int]
    """Rows by label, sorted by label."""


class TaskReport(Record):
    kind: TaskKind
    splits: dict[str, SplitReport]
    """The splits that have rows."""
    columns: dict[str, str]
    skipped: int
    warnings: tuple[str, ...]
    """They may quote rows, so they do not belong in the log."""


def check_task(data: TaskData, count_cut: Callable[[pa.Table], int] | None = None) -> TaskReport:
    """`count_cut` says how many of a table's texts pass the model's length limit."""
    tables = {split: table for split, table in data.splits.items() if len(table) or split == "train"}
    splits = {split: SplitReport(rows=len(table), labels=label_counts(table)) for split, table in tables.items()}
    splits["train"] = SplitReport(rows=len(data.train), labels=dict.fromkeys(data.labels, 0) | splits["train"].labels)
    kind = KINDS[data.kind]
    may_be_joined = data.label_separator != "" and not any("--label-separator" in note for note in data.notes)
    remarks = (kind.advice(data.train, data.columns.get(kind.truth, kind.truth)), few_rows_warning(len(data.scored)))
    warnings = [
        *data.notes,
        *(_label_warnings(splits, may_be_joined) if data.size else ()),
        *(_text_warnings(tables, kind.truth) if data.size else ()),
        *filter(None, remarks),
    ]
    if count_cut and (cut := sum(map(count_cut, tables.values()))):
        total = sum(map(len, tables.values()))
        warnings.append(f"The model's length limit will cut {cut:,} of {total:,} texts.")
    if data.unlabelled is not None:
        splits["unlabelled"] = SplitReport(rows=len(data.unlabelled), labels={})
    return TaskReport(
        kind=data.kind, splits=splits, columns=dict(data.columns), skipped=data.skipped, warnings=tuple(warnings)
    )


def few_rows_warning(rows: int) -> str | None:
    """What to say beside a score from this many rows, if anything."""
    if not 0 < rows < FEW_ROWS:
        return None
    return f"The score rests on very few test rows ({rows}), so take it as rough. Aim for {FEW_ROWS} or more."


def _label_warnings(splits: dict[str, SplitReport], may_be_joined: bool) -> Iterator[str]:
    train = splits["train"].labels
    if not train:
        return
    spellings = defaultdict(list)
    for label in sorted({label for split in splits.values() for label in split.labels}):
        spellings["".join(plain_form(label).replace("_", " ").split()).rstrip(".")].append(label)
    if alike := [" and ".join(map(repr, labels)) for labels in spellings.values() if len(labels) > 1]:
        yield f"Labels are spelled nearly alike, and count as different: {some_of(alike)}."
    every = sorted({label for split in splits.values() for label in split.labels})
    yield from filter(None, (_same_numbers(every), _joined(every) if may_be_joined else None))
    for name, split in splits.items():
        if unseen := [repr(label) for label in split.labels if label not in train]:
            yield f"Labels in {name} are never seen in training, so their rows count as wrong: {some_of(unseen)}."
    if "test" in splits and (untested := [repr(label) for label in train if label not in splits["test"].labels]):
        yield f"Labels have no test row, so the score says nothing of them: {some_of(untested)}."
    most, least = max(train, key=train.__getitem__), min(train, key=train.__getitem__)
    if train[most] >= IMBALANCE * train[least] > 0:
        yield f"Heavy imbalance: {most!r} has {train[most]:,} training rows and {least!r} has {train[least]:,}."


def _same_numbers(labels: list[str]) -> str | None:
    by_value = defaultdict(list)
    for label in labels:
        if re.fullmatch(r"[-+]?\d+([.,]\d*)?", label):
            by_value[Decimal(label.replace(",", "."))].append(repr(label))
    same = [" and ".join(spellings) for spellings in by_value.values() if len(spellings) > 1]
    return f"Labels are the same number, and count as different: {some_of(same)}. Spell them alike." if same else None


def _joined(labels: list[str]) -> str | None:
    """A label looks joined if a part of it stands alone too. Around a mark that names often hold, all must recur."""
    whole = set(labels)
    for mark in "#|;,+/&":
        parts = {label: {part.strip() for part in label.split(mark)} - {""} for label in labels}
        uses = Counter(part for found in parts.values() for part in found)
        for label, found in parts.items():
            recur = all(uses[part] > 1 for part in found)
            if len(found) > 1 and (recur or (mark in "#|;," and found & whole)):
                return f"{label!r} was read as one label. If it is several, pass --label-separator '{mark}'."
    return None


def _text_warnings(tables: dict[str, pa.Table], truth: str) -> Iterator[str]:
    keys = {split: fingerprints(table) for split, table in tables.items()}
    whole, all_keys = pa.concat_tables(tables.values()), np.concatenate(list(keys.values()))
    labels = label_numbers(whole)
    order = np.lexsort((labels, all_keys))
    clashes = np.flatnonzero((np.diff(all_keys[order]) == 0) & (np.diff(labels[order]) != 0))
    if len(clashes):
        first, second = (whole.slice(order[clashes[0] + step], 1).to_pylist()[0] for step in (0, 1))
        yield (
            f"The same text stands under two labels ({len(set(all_keys[order][clashes])):,} in all): "
            f"{_excerpt(first['text'])} is both {first[truth]!r} and {second[truth]!r}."
        )
    if "text_pair" in whole.column_names and (empty := pc.sum(pc.equal(whole["text_pair"], "")).as_py()):
        yield f"The second text is empty in {empty:,} of {len(whole):,} rows."
    twins = {split: twin_keys(table) for split, table in tables.items()}
    for split in ("validation", "test"):
        if split in twins and len(shared := np.flatnonzero(np.isin(twins[split], twins["train"]))):
            yield (
                f"Texts are in both train and {split}, and count in no score: {len(shared):,} of "
                f"{len(twins[split]):,} {split} rows, such as {_excerpt(tables[split]['text'][shared[0]].as_py())}."
            )


def some_of(items: list[str]) -> str:
    return "; ".join(items[:5]) + (f"; and {len(items) - 5:,} more" if len(items) > 5 else "")


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
