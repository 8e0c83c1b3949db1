"""A stream with one task, for the benchmarks that go through `Stream` itself."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

from qtuning import Stream
from qtuning.operations.ingest.ingestion import Ingestion

TASKS = {
    "ag_news": ["cl15/ag_news/train"],
    "sst2": ["cl15/sst2/train"],
    **{
        name[3:]: [f"lifelong70/{name}/train", f"lifelong70/{name}/validation"]
        for name in ("30_emotion_warm", "02_banking_transfer_delays", "34_banking_top_up_problems")
    },
}
"""The files that a task's training rows are drawn from. Its test file lies beside the first."""
TEST_ROWS = 1000

Rows = list[dict[str, str]]


class Task:
    def __init__(self, data: Path, name: str, seed: int, folder: Path) -> None:
        def read(path: Path) -> Rows:
            return [json.loads(line) for line in path.read_bytes().splitlines()]

        self.draw = random.Random(f"{name}/{seed}")
        rows = {row["text"]: row for file in TASKS[name] for row in read(data / f"{file}.jsonl")}
        self.rows = self.draw.sample(list(rows.values()), len(rows))
        test = read((data / TASKS[name][0]).with_name("test.jsonl"))
        self.test = random.Random(0).sample(test, min(len(test), TEST_ROWS))
        self.labels = sorted({row["label"] for row in self.rows})
        self.folder = folder
        self.stream = Stream.init(folder / "first", settings={"seed": seed, "device": "cpu", "threads": 1})

    def drawn(self, per_label: int) -> tuple[Rows, Rows]:
        """That many rows of each label, and the rest."""
        counts, taken, rest = Counter[str](), [], []
        for row in self.rows:
            counts[row["label"]] += 1
            (taken if counts[row["label"]] <= per_label else rest).append(row)
        return taken, self.draw.sample(rest, len(rest))

    def copy(self, name: str) -> Stream:
        """Of the stream as it stands, with its model loaded."""
        stream = Stream(shutil.copytree(self.folder / "first", self.folder / name))
        stream._workspace.engine(stream._workspace.head())
        return stream


def learn(stream: Stream, rows: Rows | dict[str, Rows]) -> None:
    """What `add` and `ingest` do, without Prefect."""
    stream.add("task", rows)
    assert [outcome.kind for outcome in Ingestion(stream._workspace).drain()] == ["learn"]
