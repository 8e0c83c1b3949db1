"""The tasks of `benchmarks.accuracy.against_peers`."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from benchmarks.common.data import STREAMS, read_rows, read_task


class Case(NamedTuple):
    train: pa.Table
    held_out: pa.Table
    off_topic: Sequence[str] = ()


def intents(name: str, data: Path, split: str) -> Case:
    folder, train = data / "intents", read_rows(data / f"intents/{name}/train.jsonl")
    held_out = folder / (f"{name}/test.jsonl" if split == "test" else f"tuning/{name}.jsonl")
    off_topic = folder / (f"off_topic/{name}.jsonl" if split == "test" else f"tuning/{name}_off_topic.jsonl")
    tables = train, read_rows(held_out)
    lists = ([{k: sorted(v) if k == "labels" else v for k, v in row.items()} for row in table] for table in tables)
    return Case(*map(pa.Table.from_pylist, lists), _texts(off_topic) if off_topic.exists() else ())


def uneven(sizes: Sequence[int], data: Path, split: str) -> Case:
    """AG News topics with these many rows. Validation takes the last 50 training rows of each."""
    rows = read_rows(data / "cl15/ag_news/train.jsonl")
    by_label = [[row for row in rows if row["label"] == label] for label in sorted({row["label"] for row in rows})]
    train, spare = [], []
    for own, size in zip(by_label, sizes, strict=False):
        train += own[: size if split == "test" else min(size, len(own) - 50)]
        spare += own[-50:]
    known = {row["label"] for row in train}
    test = [row for row in read_rows(data / "cl15/ag_news/test.jsonl") if row["label"] in known]
    return Case(pa.Table.from_pylist(train), pa.Table.from_pylist(test if split == "test" else spare))


def ordinary(folder: str, name: str, data: Path, split: str) -> Case:
    """20 rows a class. Other domains are news and film reviews for an intent task, and else bank requests."""
    task = read_task(data / folder / name, 20, 0, split)
    others = ("cl15/ag_news", "cl15/sst2") if folder == "lifelong70" else ("intents/banking77",)
    texts = [text for other in others for text in _texts(data / other / "train.jsonl")]
    return Case(task.train, task.held_out, random.Random(0).sample(texts, 100))


def _texts(path: Path) -> list[str]:
    return [row["text"] for row in read_rows(path)]


UNLIKE = STREAMS["unlike"][1]
INTENT_TASKS = ("01_clinc_phone", "02_banking_transfer_delays", "03_hwu_lists", "04_clinc_car_running", "08_hwu_food")
EMOTION_TASKS = ("07_emotion_happy", "19_emotion_low", "30_emotion_warm")
SIZES = ((4, 4, 4), (100, 4, 4), (8, 8, 8), (200, 8, 8))
TASKS: dict[str, Callable[[Path, str], Case]] = {
    **{name: partial(intents, name) for name in ("banking77", "clinc150")},
    "nlupp": partial(intents, "nlupp_banking"),
    **{"-".join(map(str, ("news", *sizes))): partial(uneven, sizes) for sizes in SIZES},
    **{name: partial(ordinary, "cl15", name) for name in UNLIKE},
    **{name: partial(ordinary, "lifelong70", name) for name in (*INTENT_TASKS, *EMOTION_TASKS)},
}
