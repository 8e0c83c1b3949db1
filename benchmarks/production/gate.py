"""How often the default gate holds an append of right rows, and how often one of wrong rows.

    python -m benchmarks.production.gate DATA

For each task and seed it learns a first version, and then appends to a copy of it once for each case. A run that is
already in `--results` is not repeated.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean

from benchmarks.common.results import Results
from benchmarks.common.tables import RESULTS, table
from benchmarks.production.tasks import Rows, Task, learn
from qtuning.operations.ingest.ingestion import Ingestion

TASKS = ("ag_news", "sst2", "emotion_warm", "banking_transfer_delays", "banking_top_up_problems")
PER_LABEL, TEST_ROWS = 8, 100


def appends(task: Task, train: Rows, rest: Rows) -> Iterator[tuple[str, Rows]]:
    def wrong(rows: Rows) -> Rows:
        return [row | {"label": task.labels[task.labels.index(row["label"]) - 1]} for row in rows]

    yield "5 right rows", rest[:5]
    yield "20 right rows", rest[5:25]
    yield "Half of the training rows given the wrong label", wrong(task.draw.sample(train, len(train) // 2))


def measure(task: Task) -> dict[str, bool]:
    """By case, whether the append was held."""
    train, rest = task.drawn(PER_LABEL)
    learn(task.stream, {"train": train, "test": task.test[:TEST_ROWS]})
    held = {}
    for number, (case, rows) in enumerate(appends(task, train, rest)):
        stream = task.copy(str(number))
        stream.add("task", rows, append=True)
        (outcome,) = Ingestion(stream._workspace).drain()
        held[case] = outcome.kind == "hold"
    return held


def _run(data: Path, name: str, seed: int, folder: Path) -> dict:
    return {"held": measure(Task(data, name, seed, folder))}


def summary(results: list[dict]) -> str:
    cases = {case: [result["held"][case] for result in results] for case in results[0]["held"]}
    rows = ([case, str(len(held)), str(sum(held)), f"{100 * fmean(held):.0f}"] for case, held in cases.items())
    return table(["Append", "Runs", "Held", "Held, %"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--results", type=Path, default=RESULTS / "gate.jsonl")
    options = parser.parse_args()
    results = Results(options.results)
    for seed, name in product(range(options.seeds), TASKS):
        with tempfile.TemporaryDirectory() as folder:
            results.run(partial(_run, options.data, name, seed, Path(folder)), task=name, seed=seed)
    print(summary(results.rows))


if __name__ == "__main__":
    main()
