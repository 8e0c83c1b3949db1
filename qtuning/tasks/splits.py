"""The names of splits, and the test split that is made where the user gave none."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from qtuning.errors import DataError
from qtuning.tasks.kinds import kind_of
from qtuning.tasks.labels import label_numbers
from qtuning.tasks.twins import twin_keys

TEST_SHARE = 0.2
MOST_TEST_ROWS = 10_000

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_named(name: str) -> str | None:
    """The split that a name such as `tickets_Dev.csv` or `train-00000-of-00002.parquet` belongs to."""
    splits = {_SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else None


def split_called(stem: str) -> str | None:
    """The split that has this very name."""
    return _SPLITS.get(stem.lower())


def choose_splits(name: str, keys: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Which of a dataset's own splits serves as each of ours, with a note on the rest."""
    chosen = {_SPLITS[key.lower()]: key for key in keys if key.lower() in _SPLITS}
    if not chosen:
        raise DataError(f"{name} has no train split, only {', '.join(keys) or 'nothing'}. Pass one table, or add it.")
    others = [key for key in keys if key not in chosen.values()]
    return chosen, (f"{name}: splits that were left out: {', '.join(others)}.",) if others else ()


def hold_out(table: pa.Table, seed: int) -> tuple[pa.Table, pa.Table]:
    """Train and test rows, each in the table's order.

    Each label gives the same share of its rows, and at least one. Twins move together, and never take
    a label's last training row with them. The choice rests on the texts and the seed, not on the rows' order.
    """
    several = kind_of(table.column_names).several
    held = (_held_of_several if several else _held)(table, twin_keys(table, seed))
    return table.filter(pa.array(~held)), table.filter(pa.array(held))


def _held(table: pa.Table, keys: np.ndarray) -> np.ndarray:
    labels = label_numbers(table)
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.r_[True, keys[order][1:] != keys[order][:-1], True])
    in_train = np.bincount(labels).tolist()
    share = min(TEST_SHARE, MOST_TEST_ROWS / len(table))
    wanted = [max(1, round(rows * share)) for rows in in_train]
    in_test = [0] * len(wanted)
    held = np.zeros(len(table), dtype=bool)
    # The second pass lets a label that still has no test row take a group of twins larger than its share.
    for oversized in (False, True):
        open_labels = np.array([rows > 1 and not taken for rows, taken in zip(in_train, in_test, strict=True)])
        for group in np.flatnonzero(np.logical_or.reduceat(open_labels[labels[order]], starts[:-1])):
            rows = order[starts[group] : starts[group + 1]]
            counts = Counter(labels[rows].tolist()).items()
            if oversized:
                fits = any(not in_test[label] for label, _ in counts)
            else:
                fits = all(in_test[label] + count <= wanted[label] for label, count in counts)
            if fits and not held[rows[0]] and all(count < in_train[label] for label, count in counts):
                held[rows] = True
                for label, count in counts:
                    in_train[label] -= count
                    in_test[label] += count
    return held


def _held_of_several(table: pa.Table, keys: np.ndarray) -> np.ndarray:
    """The rarest label chooses first, and takes the rows that give the others least beyond their share.

    Having no label counts as one.
    """
    twins: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for key, labels in zip(keys.tolist(), table["labels"].to_pylist(), strict=True):
        twins[key].update(labels or [""])
    having: defaultdict[str, list[int]] = defaultdict(list)
    sizes, in_test, held = Counter[str](), Counter[str](), set[int]()
    for key in sorted(twins):
        sizes.update(twins[key])
        for label in twins[key]:
            having[label].append(key)
    share = min(TEST_SHARE, MOST_TEST_ROWS / len(table))
    wanted = {label: max(1, round(rows * share)) for label, rows in sizes.items()}

    def excess(key: int) -> float:
        return sum(max(0, in_test[label] + count - wanted[label]) / sizes[label] for label, count in twins[key].items())

    for label in sorted(sizes, key=lambda label: (sizes[label], label)):
        for key in sorted(having[label], key=excess):
            if in_test[label] >= wanted[label]:
                break
            if key not in held and all(in_test[other] + count < sizes[other] for other, count in twins[key].items()):
                held.add(key)
                in_test.update(twins[key])
    return np.isin(keys, np.array(list(held), dtype=keys.dtype))
