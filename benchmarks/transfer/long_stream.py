"""The paper's long stream: all 70 tasks of lifelong70 at 5 rows a class, with the accuracy and the cost of each.

    python -m benchmarks.transfer.long_stream DATA [per_task paper random progressive defaults encoder]

A run resumes after its last task, from the memory that it keeps beside the results. Times are CPU seconds.
"""

import time
from functools import partial
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

from benchmarks.common.data import Dataset, read_stream
from benchmarks.common.results import Results, run_parts
from benchmarks.common.tables import RESULTS, points, table
from qtuning.inference.answerer import Answerer
from qtuning.models.loader import load_backbone
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.prompts.snapshot import Snapshot
from qtuning.settings import Machine
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import train

T5, TASKS, TEST_ROWS, PROGRESSIVE_TASKS = "google-t5/t5-small", 70, 60, 25
TITLES = {
    "per_task": "A prompt per task",
    "progressive": "Progressive Prompts",
    "random": "`method=paper`, random eviction",
    "paper": "`method=paper`",
    "defaults": "Our defaults",
    "encoder": "Our defaults on e5-small-v2",
}
_HALVED = {"precision": "bfloat16"}
_PAPER = {**_HALVED, "method": "paper", "train.steps": 20, "train.batch_size": 8}
"""As many updates and rows as our defaults take on such tasks."""
_PLAIN = {**_PAPER, "prefix.length": 0, "queue.aggregation": False, "retention.weight": 0}


class Benchmark:
    def __init__(self, data: Path, results: Results) -> None:
        self.tasks, self.results = read_stream(data, "lifelong70", 5, 0), results
        self.memories = results.path.with_suffix(".memories")
        self.memories.mkdir(exist_ok=True)

    def per_task(self) -> None:
        self.run("per_task", T5, {**_PLAIN, "queue.size": 1})

    def progressive(self) -> None:
        self.run("progressive", T5, {**_PLAIN, "queue.eviction": "none"}, PROGRESSIVE_TASKS)

    def random(self) -> None:
        self.run("random", T5, {**_PAPER, "queue.eviction": "random"})

    def paper(self) -> None:
        self.run("paper", T5, _PAPER)

    def defaults(self) -> None:
        self.run("defaults", T5, _HALVED)

    def encoder(self) -> None:
        self.run("encoder", DEFAULT_MODEL, {})

    def run(self, variant: str, model: str, changes: dict[str, Any], count: int = TASKS) -> None:
        settings = new_settings(pin := pin_model(model), changes)
        backbone = load_backbone(pin, settings, Machine(device="cpu", threads=1))

        def learn(place: int, task: Dataset) -> dict[str, float]:
            before = (self.memories / f"{variant}-{place - 1}").read_bytes() if place > 1 else None
            started = time.process_time()
            room, _ = make_room(before, settings)
            trained = train(backbone, room, Task(task.name, "classification", task.train), settings)
            seconds = time.process_time() - started
            (self.memories / f"{variant}-{place}").write_bytes(trained.memory)
            (self.memories / f"{variant}-{place - 2}").unlink(missing_ok=True)
            accuracy = Answerer(backbone, trained.snapshot).score(task.held_out[:TEST_ROWS]).measured
            tokens = len(Snapshot.from_bytes(trained.snapshot).prompt)
            return {"accuracy": round(accuracy, 4), "seconds": round(seconds, 2), "prompt_tokens": tokens}

        for place, task in enumerate(self.tasks[:count], 1):
            self.results.run(partial(learn, place, task), variant=variant, place=place)


def tables(results: Results) -> str:
    """A gain is over a prompt per task, on the tasks that both have, with its standard error over those."""
    alone, lines = results.where(variant="per_task"), []
    for variant, title in TITLES.items():
        if rows := results.where(variant=variant):
            gaps = [100 * (own["accuracy"] - base["accuracy"]) for own, base in zip(rows, alone, strict=False)]
            gain = f"{fmean(gaps):+.1f} ± {stdev(gaps) / len(gaps) ** 0.5:.1f}" if any(gaps) else ""
            means = (points([fmean(row["accuracy"] for row in part)]) for part in (rows, rows[:PROGRESSIVE_TASKS]))
            cost = f"{median(row['seconds'] for row in rows[-10:]):.1f}", str(rows[-1]["prompt_tokens"])
            lines.append([title, str(len(rows)), *means, gain, *cost])
    header = ["", "Tasks", "Accuracy, %", f"On the first {PROGRESSIVE_TASKS}", "Gain", "Training, s", "Prompt tokens"]
    return table(header, lines)


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 4), layout="constrained")
    accuracy, seconds, tokens = figure.subplots(1, 3)
    for variant, title in TITLES.items():
        rows = results.where(variant=variant)
        places = [row["place"] for row in rows]
        so_far = [100 * fmean(row["accuracy"] for row in rows[:place]) for place in places]
        accuracy.plot(places, so_far, label=title.replace("`", ""))
        seconds.plot(places, [median(row["seconds"] for row in rows[max(0, n - 9) : n]) for n in places])
        tokens.plot(places, [row["prompt_tokens"] for row in rows])
    accuracy.set(xlabel="Task", title="Mean accuracy so far, %")
    seconds.set(xlabel="Task", title="CPU seconds to train (median of the last 9)", ylim=0)
    tokens.set(xlabel="Task", title="Prompt tokens before each text", ylim=0)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    print(tables(run_parts(__doc__, Benchmark, list(TITLES), RESULTS / "long_stream.jsonl")))
