"""How often `route` finds the task on lifelong70, and what that costs.

    python -m benchmarks.production.routing DATA [--split validation]

DATA holds `lifelong70/` and `intents/`. Routing reads no prompt, so this builds its router without a stream. A null
answer counts as wrong. The cost is the CPU time of routing and answering one text, over that of answering it, in turns.
"""

import argparse
import json
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median

import numpy as np
import pyarrow as pa

from benchmarks.common.data import read_rows
from benchmarks.common.tables import RESULTS
from benchmarks.production.drift import remembered
from qtuning.inference.embedding import Embedder, HashedWords, embedder_of
from qtuning.inference.engine import answering_engine, torch_engine
from qtuning.inference.responder import Responder
from qtuning.inference.router import Examples, Router
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.operations.routing_texts import texts_by_label
from qtuning.settings import Machine
from qtuning.tasks.data import TaskData
from qtuning.training.task import Task
from qtuning.training.train import train

OFF_TOPIC = {"validation": "intents/tuning/clinc150_off_topic.jsonl", "test": "intents/off_topic/clinc150.jsonl"}
TIMED_TEXTS = 100


def table(task: Path, split: str) -> pa.Table:
    return pa.Table.from_pylist(read_rows(task / f"{split}.jsonl"))


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


class Trial:
    """One embedder. Each text is embedded only once, except where that is timed."""

    def __init__(self, embedder: Embedder, responder: Responder, split: str, off_topic: list[str]) -> None:
        self.embedder, self.responder, self.split, self.off_topic = embedder, responder, split, off_topic
        self.embed = remembered(embedder)

    def examples(self, task: Path, with_validation: bool) -> Examples:
        validation = table(task, "validation")
        none = validation.slice(0, 0)
        rows = TaskData("classification", table(task, "train"), validation if with_validation else none, none)
        texts, labels = zip(*texts_by_label(rows, lambda: self.responder), strict=True)
        return Examples(np.stack(self.embed(texts)), np.unique(labels, return_inverse=True)[1])

    def run(self, tasks: list[Path], with_validation: bool) -> dict[str, float]:
        router = Router(
            {task.name: self.examples(task, with_validation) for task in tasks}, self.embedder.topic_columns
        )
        rows = [(text, task.name) for task in tasks for text in table(task, self.split)["text"].to_pylist()]
        found = router.route(np.stack(self.embed([text for text, _ in rows])))

        def cost(text: str) -> float:
            routing = cpu_seconds(lambda: router.route(self.embedder([text])))
            return 1 + routing / cpu_seconds(partial(self.responder.answer, [text]))

        return {
            "rows": len(rows),
            "right": mean(task == name for task, (_, name) in zip(found, rows, strict=True)),
            "null": mean(task is None for task in found),
            "null_off_topic": mean(task is None for task in router.route(np.stack(self.embed(self.off_topic)))),
            "answers_per_route": median(cost(text) for text, _ in random.Random(0).sample(rows, TIMED_TEXTS)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=OFF_TOPIC, default="test")
    parser.add_argument("--results", type=Path, default=RESULTS / "routing.jsonl")
    args = parser.parse_args()
    tasks = [args.data / "lifelong70" / name for name in (args.data / "lifelong70/order.txt").read_text().split()]
    off_topic = [row["text"] for row in read_rows(args.data / OFF_TOPIC[args.split])]
    pin, machine = pin_model(DEFAULT_MODEL), Machine(device="cpu")
    settings = new_settings(pin, {"train.steps": 1})
    in_torch = torch_engine(pin, settings, machine)
    engine = answering_engine(pin, settings, machine, in_torch=lambda: in_torch)
    snapshot = train(
        in_torch.backbone, None, Task("first", "classification", table(tasks[0], "train")), settings
    ).snapshot
    encoder, words = (
        Trial(embedder, engine.kind(engine.backbone, snapshot), args.split, off_topic)
        for embedder in (embedder_of(engine, settings), HashedWords())
    )
    unseen = args.split != "validation"
    runs = [(encoder, tasks, unseen), (encoder, tasks, False), (encoder, tasks[::12], unseen), (words, tasks, unseen)]
    with args.results.open("w") as results:
        for trial, own, with_validation in runs:
            found = {name: round(value, 4) for name, value in trial.run(own, with_validation).items()}
            given = {"embedder": trial.embedder.name, "tasks": len(own), "with_validation": with_validation}
            for file in (results, None):
                print(json.dumps({"split": args.split, **given, **found}), file=file, flush=True)


if __name__ == "__main__":
    main()
