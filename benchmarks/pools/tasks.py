"""Tasks with a pool of unlabelled texts, none of which is a test or validation row."""

import csv
import json
import random
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

Rows = list[dict[str, str]]

POOL_ROWS, VALIDATION_ROWS, TEST_ROWS, WORDS = 500, 150, 150, 50
TASKS = ("ag_news", "dbpedia", "yahoo", "sst2", "clinc30", "banking_a", "banking_b", "banking_c")
_BANKING = {"banking_a": slice(0, None, 15), "banking_b": slice(3, None, 8), "banking_c": slice(1, None, 5)}
"""Which of BANKING77's sorted labels each has: 6, 10 and 16."""


@dataclass(frozen=True)
class PoolTask:
    labels: list[str]
    rest: Rows
    """The rows that training rows and pools are drawn from."""
    validation: Rows
    test: Rows
    off_topic: list[str]

    def drawn(self, per_label: int, draw: int) -> tuple[Rows, Rows]:
        """That many rows of each label, and a pool of the others, whose labels are for the benchmark alone."""
        counts, taken, pool = Counter[str](), [], []
        for row in random.Random(draw).sample(self.rest, len(self.rest)):
            counts[row["label"]] += 1
            (taken if counts[row["label"]] <= per_label else pool).append(row)
        return taken, pool[:POOL_ROWS]

    def spoiled(self, pool: Rows, how: str, draw: int) -> list[str]:
        """`skewed` keeps a tenth of the texts of half of the labels, and `off_topic` makes a third another task's."""
        if how == "skewed":
            rare = random.Random(draw).sample(self.labels, len(self.labels) // 2)
            rare_rows = [row for row in pool if row["label"] in rare]
            pool = [row for row in pool if row["label"] not in rare] + rare_rows[: len(rare_rows) // 10]
        texts = [row["text"] for row in pool]
        third = len(texts) // 3
        return texts[third:] + self.off_topic[:third] if how == "off_topic" else texts


def read(path: Path) -> Rows:
    """Texts are cut to their first words, to keep the runs short."""
    rows = map(json.loads, path.read_bytes().splitlines())
    return [row | {"text": " ".join(row["text"].split()[:WORDS])} for row in rows]


def full_banking(data: Path) -> Rows:
    with (data / "intents/banking77_full/train.csv").open(newline="", encoding="utf-8") as file:
        names = {
            "".join(filter(str.isalnum, row["label"].lower())): row["label"]
            for row in read(data / "intents/banking77/train.jsonl")
        }
        return [
            {"text": row["text"].strip(), "label": names["".join(filter(str.isalnum, row["category"].lower()))]}
            for row in csv.DictReader(file)
        ]


@cache
def load(data: Path, name: str) -> PoolTask:
    if name in _BANKING:
        rows, test, chosen = full_banking(data), read(data / "intents/banking77/test.jsonl"), _BANKING[name]
    elif name == "clinc30":
        rows = read(data / "intents/clinc150/train.jsonl") + read(data / "intents/tuning/clinc150.jsonl")
        test, chosen = read(data / "intents/clinc150/test.jsonl"), slice(0, None, 5)
    else:
        rows, test = (read(data / f"cl15/{name}/{split}.jsonl") for split in ("train", "test"))
        chosen = slice(None)
    labels = sorted({row["label"] for row in rows})[chosen]
    rows, test = ([row for row in side if row["label"] in labels] for side in (rows, test))
    rows, test = (random.Random(0).sample(side, len(side)) for side in (rows, test))
    tested = {row["text"].casefold() for row in test}
    rows = [row for row in rows if row["text"].casefold() not in tested]
    held = min(VALIDATION_ROWS, len(rows) // 4)
    others = [row["text"] for row in read(data / "intents/off_topic/clinc150.jsonl")]
    return PoolTask(labels, rows[held:][: POOL_ROWS + 20 * len(labels)], rows[:held], test[:TEST_ROWS], others)
