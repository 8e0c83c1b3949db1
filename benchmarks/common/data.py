"""The benchmark's streams, read from a folder that holds `lifelong70/` and `cl15/`.

Each of those has an `order.txt` and a folder for each task, with `train.jsonl` and `test.jsonl`.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

STREAMS: dict[str, tuple[str, tuple[str, ...]]] = {
    "lifelong70": ("lifelong70", ("",)),
    "emotion": ("lifelong70", ("emotion",)),
    "cl15": ("cl15", ("",)),
    "unlike": ("cl15", ("yelp", "amazon", "imdb", "sst2", "dbpedia", "ag_news", "yahoo")),
}
"""For each stream, its folder and the parts of names that select its tasks."""

HELD_OUT_ROWS = 200
"""A task is scored on a fixed sample of at most this many rows. lifelong70's tasks have no more."""


@dataclass(frozen=True)
class Dataset:
    name: str
    train: pa.Table
    held_out: pa.Table


def read_stream(data: Path, stream: str, rows_per_class: int, order: int, split: str = "test") -> list[Dataset]:
    """Order 0 is that of `order.txt`, and others are shuffles. `order` also seeds the draw of training rows."""
    folder, parts = STREAMS[stream]
    names = [name for name in (data / folder / "order.txt").read_text().split() if any(p in name for p in parts)]
    if order:
        random.Random(order).shuffle(names)
    return [read_task(data / folder / name, rows_per_class, order, split) for name in names]


def read_task(folder: Path, rows_per_class: int, seed: int, split: str) -> Dataset:
    """Validation takes the task's validation file, if it has one, and the training rows that were not drawn."""
    rows = read_rows(folder / "train.jsonl")
    random.Random(f"{folder.name}/{seed}").shuffle(rows)
    counts: Counter[str] = Counter()
    drawn, spare = [], []
    for row in rows:
        counts[row["label"]] += 1
        (drawn if counts[row["label"]] <= rows_per_class else spare).append(row)
    path = folder / f"{split}.jsonl"
    held_out = read_rows(path) if split == "test" else [*(read_rows(path) if path.exists() else ()), *spare]
    held_out = random.Random(0).sample(held_out, min(len(held_out), HELD_OUT_ROWS))
    return Dataset(folder.name, pa.Table.from_pylist(drawn), pa.Table.from_pylist(held_out))


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
