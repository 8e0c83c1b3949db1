"""What a stream gains for its tasks, against a prompt per task with the same updates, rates and length.

    python -m benchmarks.transfer.run DATA --model google/flan-t5-small --stream slots7
    python -m benchmarks.transfer.run DATA --model google-t5/t5-small --stream lifelong10-paper --variants random

DATA holds `gen/slots7/`, `lifelong70/` and `cl15/`. Each run is appended to `--results`, and one that is already there
is not repeated. `--split validation` reads no test row.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.common.data import read_rows
from benchmarks.common.tables import RESULTS
from benchmarks.transfer.streams import STREAMS
from benchmarks.transfer.tables import VARIANTS, Run, gains
from qtuning.inference.answerer import Answerer
from qtuning.models.families import FAMILIES
from qtuning.models.loader import load_backbone
from qtuning.models.pins import pin_model
from qtuning.models.presets import new_settings
from qtuning.settings import Machine
from qtuning.tasks.kinds import kind_of
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import train


def measure(data: Path, run: Run, machine: Machine) -> dict[str, Any]:
    pin, stream = pin_model(run.model), STREAMS[run.stream]
    changes = {"seed": run.order, "generation.metric": "exact_match", **stream.settings, **VARIANTS[run.variant][1]}
    if stream.halved and "bfloat16" in FAMILIES[pin.family].precisions:
        changes["precision"] = "bfloat16"
    settings = new_settings(pin, changes)
    backbone, memory, tasks = load_backbone(pin, settings, machine), None, {}
    for task in stream.read(data, run.order, run.split):
        kind = kind_of(task.train.column_names).name
        started = time.perf_counter()
        trained = train(backbone, make_room(memory, settings)[0], Task(task.name, kind, task.train), settings)
        memory, seconds = trained.memory, round(time.perf_counter() - started, 1)
        tasks[task.name] = {"seconds": seconds, "start": trained.report.started_from}
        if len(task.held_out):
            tasks[task.name]["score"] = round(Answerer(backbone, trained.snapshot).score(task.held_out).score, 4)
    return {"run": run._asdict(), "device": str(backbone.device), "tasks": tasks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", nargs="+", required=True)
    parser.add_argument("--stream", nargs="+", choices=STREAMS, required=True)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["default", "per-task"])
    parser.add_argument("--orders", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--results", type=Path, default=RESULTS / "transfer.jsonl")
    args = parser.parse_args()
    args.results.touch()
    for model, stream, order, variant in product(args.model, args.stream, args.orders, args.variants):
        base = STREAMS[stream].base if variant == "per-task" else None
        run = Run(model, base or stream, args.split, variant, order)
        if all(result["run"] != run._asdict() for result in read_rows(args.results)):
            result = measure(args.data, run, Machine(device=args.device, threads=1))
            with args.results.open("a") as file:
                print(json.dumps(result, separators=(",", ":")), file=file)
    print(gains(read_rows(args.results), args.stream, args.split))


if __name__ == "__main__":
    main()
