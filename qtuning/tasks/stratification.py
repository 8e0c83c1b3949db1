"""Chooses test rows so that each label gives the same share of its rows. `keys` are the rows' twin keys."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

TEST_SHARE = 0.2
MOST_TEST_ROWS = 10_000


def by_class(labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The mask of the test rows, where each row has one class, numbered from 0."""
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.r_[True, keys[order][1:] != keys[order][:-1], True])
    in_train = np.bincount(labels).tolist()
    share = min(TEST_SHARE, MOST_TEST_ROWS / len(keys))
    wanted = [max(1, round(rows * share)) for rows in in_train]
    in_test = [0] * len(wanted)
    held = np.zeros(len(keys), dtype=bool)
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


def by_labels(lists: Sequence[Sequence[str]], keys: np.ndarray) -> np.ndarray:
    """The mask of the test rows, where each row has a list of labels. Having no label counts as a label.

    The rarest label chooses first, and takes the rows that put the other labels least above their share.
    """
    twins: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for key, labels in zip(keys.tolist(), lists, strict=True):
        twins[key].update(labels or [""])
    having: defaultdict[str, list[int]] = defaultdict(list)
    sizes, in_test, held = Counter[str](), Counter[str](), set[int]()
    for key in sorted(twins):
        sizes.update(twins[key])
        for label in twins[key]:
            having[label].append(key)
    share = min(TEST_SHARE, MOST_TEST_ROWS / len(keys))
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
