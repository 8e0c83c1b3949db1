"""What the loop of review and append is worth, through `Stream` itself with the default settings.

    python -m benchmarks.production.curation DATA suspects   # does `review` list flipped labels first?
    python -m benchmarks.production.curation DATA appending  # the time to append 10 rows, over learning anew
    python -m benchmarks.production.curation DATA tables

DATA holds `cl15/`, `intents/` and `lifelong70/`. Each run is appended to `--results`, and one that is already there is
not repeated.
"""

import argparse
import json
import random
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import fmean

from benchmarks.common.tables import points, table
from qtuning import Stream
from qtuning.operations.ingest.ingestion import Ingestion

TASKS = {
    "ag_news": ["cl15/ag_news/train"],
    "dbpedia": ["cl15/dbpedia/train"],
    "yahoo": ["cl15/yahoo/train"],
    "sst2": ["cl15/sst2/train"],
    "banking77": ["intents/banking77/train", "intents/tuning/banking77"],
    **{
        name[3:]: [f"lifelong70/{name}/train", f"lifelong70/{name}/validation"]
        for name in ("30_emotion_warm", "02_banking_transfer_delays", "34_banking_top_up_problems")
    },
}
"""The files that a task's training rows and its pool are drawn from. Its test file lies beside the first."""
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


def learn(stream: Stream, rows: Rows | dict[str, Rows], append: bool = False) -> None:
    """What `add` and `ingest` do, without Prefect."""
    stream.add("task", rows, append=append)
    assert [outcome.kind for outcome in Ingestion(stream._workspace).drain()] == ["learn"]


def suspects(task: Task) -> dict[str, float]:
    train, _ = task.drawn(20 if len(task.labels) < 50 else 10)
    flipped = {row["text"] for row in task.draw.sample(train, round(0.1 * len(train)))}
    others = {row["text"]: [label for label in task.labels if label != row["label"]] for row in train}
    noisy = [row | {"label": task.draw.choice(others[row["text"]])} if row["text"] in flipped else row for row in train]
    learn(task.stream, {"train": noisy, "test": task.test[:10]})
    listed = [row.text for row in task.stream.review("task") if row.why == "suspect"][: round(0.15 * len(train))]
    return {"found": len(flipped.intersection(listed)) / len(flipped)}


def appending(task: Task) -> dict[str, float]:
    """Processor seconds of `add` and of learning, on copies of one stream that has the task."""
    train, rest = task.drawn(20 if len(task.labels) < 50 else 5)
    test, seconds = task.test[:100], {}
    learn(task.stream, {"train": train, "test": test})
    arms = {"append": (rest[:10], True), "anew": ({"train": train + rest[:10], "test": test}, False)}
    for arm in task.draw.sample(list(arms), len(arms)):
        stream, started = task.copy(arm), time.process_time()
        learn(stream, *arms[arm])
        seconds[arm] = time.process_time() - started
    return seconds | {"ratio": seconds["append"] / seconds["anew"]}


MEASURES: dict[str, Callable[[Task], dict[str, float]]] = {m.__name__: m for m in (suspects, appending)}


COLUMNS = {
    "found": "Flips found, %",
    "ratio": "Append",
}


def summary(results: list[dict]) -> str:
    """The mean over seeds for each task, and then over tasks."""
    runs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for key, figure in result["figures"].items():
            runs[result["task"]][key].append(figure)
    means = {task: {key: fmean(own) for key, own in runs[task].items()} for task in TASKS if task in runs}
    found = {key: [own[key] for own in means.values() if key in own] for key in COLUMNS}
    means["**Mean**"] = {key: fmean(figures) for key, figures in found.items() if figures}

    def cell(key: str, figure: float) -> str:
        return f"{figure:.2f}" if key == "ratio" else points([figure])

    lines = [[task, *(cell(key, own[key]) if key in own else "" for key in COLUMNS)] for task, own in means.items()]
    return table(["Task", *COLUMNS.values()], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("measure", choices=[*MEASURES, "tables"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=Path(__file__).parents[1] / "results" / "curation.jsonl")
    options = parser.parse_args()

    def results() -> list[dict]:
        return [json.loads(line) for line in options.results.read_text().splitlines()]

    options.results.touch()
    for seed, name in product(options.seeds, options.tasks) if options.measure in MEASURES else ():
        run = {"measure": options.measure, "task": name, "seed": seed}
        if not any(run.items() <= result.items() for result in results()):
            with tempfile.TemporaryDirectory(prefix="qtuning-") as folder:
                figures = MEASURES[options.measure](Task(options.data, name, seed, Path(folder)))
            with options.results.open("a") as file:
                print(
                    json.dumps(run | {"figures": {key: round(value, 4) for key, value in figures.items()}}), file=file
                )
    print(summary(results()))


if __name__ == "__main__":
    main()
