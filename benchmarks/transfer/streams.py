"""The streams on which transfer is measured. Order 0 is the data's own, and others shuffle it and draw other rows."""

import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from benchmarks.common.data import Dataset, read_rows, read_stream, read_task

Reader = Callable[[Path, int, str], list[Dataset]]
"""From the data's folder, the order and the split that is scored."""


class Stream(NamedTuple):
    read: Reader
    base: str | None = None
    """The undisturbed stream that its scored tasks come from. A prompt per task is run on that one only."""
    settings: dict[str, Any] = {}  # noqa: RUF012
    halved: bool = False
    """Whether a model that can runs in bfloat16, to save time."""


def slots(data: Path, order: int, split: str) -> list[Dataset]:
    tasks = []
    for folder in sorted((data / "gen/slots7").glob("[0-9]*")):
        held_out = folder / "test.jsonl" if split == "test" else folder.parent / f"tuning/{folder.name}.jsonl"
        tasks.append(
            Dataset(folder.name, *(pa.Table.from_pylist(read_rows(p)) for p in (folder / "train.jsonl", held_out)))
        )
    return _in_order(tasks, order)


def lifelong(count: int) -> Reader:
    def read(data: Path, order: int, split: str) -> list[Dataset]:
        names = (data / "lifelong70/order.txt").read_text().split()[:count]
        return _in_order([read_task(data / "lifelong70" / name, 5, order, split) for name in names], order)

    return read


def drawn(stream: str, rows_per_class: int, scored_rows: int | None = None) -> Reader:
    def read(data: Path, order: int, split: str) -> list[Dataset]:
        tasks = read_stream(data, stream, rows_per_class, order, split)
        return [replace(task, held_out=task.held_out[:scored_rows]) for task in tasks]

    return read


def with_noise(reader: Reader, before: int, after: int) -> Reader:
    """After some tasks comes the last of them again, with its labels shuffled. Only the tasks behind it are scored."""

    def read(data: Path, order: int, split: str) -> list[Dataset]:
        tasks = reader(data, order, split)
        train = tasks[before - 1].train
        labels = random.Random(order).sample(train["label"].to_pylist(), len(train))
        noise = Dataset("shuffled", train.drop_columns("label").append_column("label", [labels]), train)
        return [*_unscored([*tasks[:before], noise]), *tasks[before : before + after]]

    return read


def alternating(data: Path, order: int, split: str) -> list[Dataset]:
    """A task with labels comes between each two of extraction."""
    first, *others = slots(data, order, split)
    pairs = zip(_unscored(lifelong(len(others))(data, order, split)), others, strict=True)
    return [first, *(task for pair in pairs for task in pair)]


def returning(data: Path, order: int, split: str) -> list[Dataset]:
    """Extraction comes back after more tasks with labels than the queue holds. Only its return is scored."""
    tasks = slots(data, order, split)
    return [*_unscored([*tasks[:4], *lifelong(5)(data, order, split)]), *tasks[4:]]


def _in_order(tasks: list[Dataset], order: int) -> list[Dataset]:
    return random.Random(order).sample(tasks, len(tasks)) if order else tasks


def _unscored(tasks: list[Dataset]) -> list[Dataset]:
    return [replace(task, held_out=task.held_out[:0]) for task in tasks]


_PAPER = {"method": "paper", "queue.size": 3, "train.steps": 20, "train.batch_size": 8}
_SHORT = {"train.max_tokens": 64}
STREAMS = {
    "slots7": Stream(slots),
    "slots7-alternating": Stream(alternating, "slots7"),
    "slots7-returning": Stream(returning, "slots7", {"queue.size": 4}),
    "lifelong20": Stream(lifelong(20)),
    "lifelong20-shuffled": Stream(with_noise(lifelong(20), 4, 4), "lifelong20"),
    "lifelong10-paper": Stream(lifelong(10), settings=_PAPER, halved=True),
    **{f"emotion-{rows}": Stream(drawn("emotion", rows)) for rows in (2, 5)},
    "emotion-5-shuffled": Stream(with_noise(drawn("emotion", 5), 3, 3), "emotion-5"),
    "cl15-5": Stream(drawn("cl15", 5, 100), settings=_SHORT, halved=True),
}
