"""Whether `review` lists flipped training labels first, through `Stream` itself with the default settings.

    python -m benchmarks.production.review DATA

DATA holds `cl15/` and `lifelong70/`. A run that is already in the results is not repeated.
"""

import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.common.results import Results, run_parts
from benchmarks.common.tables import RESULTS, points, table
from benchmarks.production.tasks import Task, learn

TASKS = ("sst2", "emotion_warm", "banking_transfer_delays", "banking_top_up_problems")
FLIPPED, LISTED = 0.1, 0.15
"""Shares of the training rows."""


class Benchmark:
    def __init__(self, data: Path, results: Results) -> None:
        self.data, self.results = data, results

    def suspects(self) -> None:
        for name in TASKS:
            with tempfile.TemporaryDirectory() as folder:
                self.results.run(partial(self.found, name, Path(folder)), task=name)

    def found(self, name: str, folder: Path) -> dict[str, float]:
        task = Task(self.data, name, 0, folder)
        train, _ = task.drawn(20)
        flipped = task.draw.sample(train, round(FLIPPED * len(train)))
        for row in flipped:
            row["label"] = task.draw.choice([label for label in task.labels if label != row["label"]])
        learn(task.stream, {"train": train, "test": task.test[:10]})
        listed = [row.text for row in task.stream.review("task") if row.why == "suspect"][: round(LISTED * len(train))]
        return {"found": fmean(row["text"] in listed for row in flipped)}


def tables(results: Results) -> str:
    found = {row["task"]: row["found"] for row in results.rows}
    found["**Mean**"] = fmean(found.values())
    return table(["Task", "Flips found, %"], ([task, points([share])] for task, share in found.items()))


if __name__ == "__main__":
    print(tables(run_parts(__doc__, Benchmark, ["suspects"], RESULTS / "review.jsonl")))
