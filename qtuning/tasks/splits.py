"""The names of splits, and the test split that is made where the user gave none."""

import re
from collections.abc import Sequence

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.tasks.kinds import kind_of
from qtuning.tasks.labels import labels_of, mentions
from qtuning.tasks.twins import twin_keys

FEW_ROWS_A_LABEL = 5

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


def extra_named(path: str) -> str | None:
    """`unlabelled` for a file or a folder of the pool, such as `unlabeled_2.csv`, and `labels` for `labels.csv`."""
    top = path.lower().partition("/")[0]
    if re.fullmatch(r"unlabell?ed([\W\d_].*)?", top):
        return "unlabelled"
    return "labels" if top.partition(".")[0] == "labels" and "/" not in path else None


def choose_splits(name: str, keys: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Which of a dataset's own splits serves as each of ours, with a note on the rest."""
    chosen = {_SPLITS[key.lower()]: key for key in keys if key.lower() in _SPLITS}
    if not chosen:
        raise DataError(f"{name} has no train split, only {', '.join(keys) or 'nothing'}. Pass one table, or add it.")
    others = [key for key in keys if key not in chosen.values()]
    return chosen, (f"{name}: splits that were left out: {', '.join(others)}.",) if others else ()


def is_small(table: pa.Table) -> bool:
    """Whether its labels have so few rows that none can be spared for testing."""
    return 0 < len(mentions(table)) <= FEW_ROWS_A_LABEL * len(labels_of(table))


def hold_out(table: pa.Table, seed: int) -> tuple[pa.Table, pa.Table]:
    """Train and test rows, each in the table's order.

    Each label gives the same share of its rows, and at least one. Twins move together, and never take
    a label's last training row with them. The choice rests on the texts and the seed, not on the rows' order.
    """
    held = kind_of(table.column_names).test_mask(table, twin_keys(table, seed))
    return table.filter(pa.array(~held)), table.filter(pa.array(held))
