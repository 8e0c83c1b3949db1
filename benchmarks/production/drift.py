"""How often `evaluate` finds drift in 200 unlabelled rows, with and without a new topic among them.

    python -m benchmarks.production.drift DATA

DATA holds `lifelong70/` and `intents/`. Every third task with enough rows is used. Its splits are joined and shuffled,
since their sources differ slightly. It is trained on 64 rows, and each draw takes 16 test rows and the traffic from the
rest. That is as small as a task of 80 rows with the default hold-out. Every text is embedded and answered only once.
"""

import argparse
import json
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.common.data import read_rows
from benchmarks.common.tables import RESULTS
from qtuning.inference.embedding import embedder_of
from qtuning.inference.engine import torch_engine
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.operations.audit.drift import drift_of
from qtuning.settings import Machine
from qtuning.tasks.data import SPLITS, TaskData
from qtuning.training.task import Task
from qtuning.training.train import train

TRAIN, TEST, TRAFFIC, NEW = 64, 16, 200, 40
DRAWS = {"none": 15, "off_topic": 3, "other_source": 3, "same_source": 3}
"""For each task. The new topic is CLINC150's out-of-scope texts, or another task, from another data set or the same."""


def remembered(work: Callable[[Sequence[str]], Any]) -> Callable[[Sequence[str]], list[Any]]:
    known: dict[str, Any] = {}

    def call(texts: Sequence[str]) -> list[Any]:
        if missing := [*{*texts} - known.keys()]:
            known.update(zip(missing, work(missing), strict=True))
        return [known[text] for text in texts]

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", type=int, default=10, help="How many of those tasks, from the first.")
    parser.add_argument("--steps", default="auto", help="The updates of each prompt.")
    parser.add_argument("--results", type=Path, default=RESULTS / "drift.jsonl")
    args = parser.parse_args()
    folder, pin = args.data / "lifelong70", pin_model(DEFAULT_MODEL)
    settings = new_settings(pin, {"train.steps": args.steps})
    engine = torch_engine(pin, settings, Machine(device="cpu"))
    embed = remembered(embedder_of(engine, settings))
    names = (folder / "order.txt").read_text().split()
    tasks = {name: [row for split in SPLITS for row in read_rows(folder / name / f"{split}.jsonl")] for name in names}
    off_topic = read_rows(args.data / "intents/off_topic/clinc150.jsonl")
    results = [*map(json.loads, args.results.read_text().splitlines())] if args.results.exists() else []
    for name in [name for name in names if len(tasks[name]) >= TRAIN + TEST + TRAFFIC][::3][len(results) : args.tasks]:
        rng, result = random.Random(name), dict[str, Any](task=name)
        rows = rng.sample(tasks[name], len(tasks[name]))
        trained, rest = pa.Table.from_pylist(rows[:TRAIN]), rows[TRAIN:]
        own = engine.kind(
            engine.backbone, train(engine.backbone, None, Task(name, "classification", trained), settings).snapshot
        )
        responder: Any = SimpleNamespace(kind=own.kind, labels=own.labels, answer=remembered(own.answer))
        for case, draws in DRAWS.items():
            others = [
                n for n in names if n != name and (n.split("_")[1] == name.split("_")[1]) == (case == "same_source")
            ]
            result[case] = []
            for _ in range(draws):
                drawn = rng.sample(rest, TEST + TRAFFIC)
                if case != "none":
                    drawn[-NEW:] = rng.sample(off_topic if case == "off_topic" else tasks[rng.choice(others)], NEW)
                data = TaskData("classification", trained, trained.slice(0, 0), pa.Table.from_pylist(drawn[:TEST]))
                traffic = pa.Table.from_pylist(drawn[TEST:]).select(["text"])
                result[case].append(drift_of(responder, lambda texts: np.stack(embed(texts)), data, [traffic]).changed)
        results.append(result)
        with args.results.open("a") as file:
            file.write(json.dumps(result) + "\n")
    for case in DRAWS:
        alarms = [bool(changed) for result in results for changed in result[case]]
        print(f"{case}: drift in {mean(alarms):.1%} of {len(alarms)} draws")


if __name__ == "__main__":
    main()
