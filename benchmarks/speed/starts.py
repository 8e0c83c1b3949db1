"""What the queue of starts costs: one task learned alone, and as the 11th and the 70th of a stream. They take turns.

    python -m benchmarks.speed.starts DATA --models google-t5/t5-small intfloat/e5-small-v2

Times are CPU seconds on one thread, with De-Q. The earlier tasks get one update on two rows, since cost depends only on
the queue's shape.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common.data import read_stream
from benchmarks.common.learners import Queue
from benchmarks.common.tables import RESULTS
from benchmarks.speed.training import MEASURED_TASK, timed
from qtuning.models.loader import load_backbone
from qtuning.models.pins import pin_model
from qtuning.models.presets import new_settings
from qtuning.settings import Machine
from qtuning.settings.keys import changed
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import train

PLACES = (1, 11, 70)


def measure(data: Path, model: str, repeats: int) -> dict[str, Any]:
    pin, tasks = pin_model(model), read_stream(data, "lifelong70", 5, 0)
    settings = new_settings(pin, {})
    backbone = load_backbone(pin, settings, Machine(device="cpu", threads=1))
    quick, memories = changed(settings, {"train.steps": 1, "prompt.warm_start": False}), [None]
    for task in tasks[: PLACES[-1] - 1]:
        rows, memory = task.train[:2], make_room(memories[-1], quick)[0]
        memories.append(train(backbone, memory, Task(f"{task.name}-earlier", "classification", rows), quick).memory)
    seconds: dict[int, list[float]] = {place: [] for place in PLACES}
    for place in PLACES * repeats:
        learn = partial(Queue(backbone, settings, memories[place - 1]).learn, tasks[MEASURED_TASK])
        seconds[place].append(timed(learn, backbone.device)[0])
    found = {place: round(median(times), 2) for place, times in seconds.items()}
    return {
        "model": model,
        "seconds": found,
        "memory_bytes": {place: len(memories[place - 1] or b"") for place in PLACES},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds lifelong70/")
    parser.add_argument("--models", nargs="+", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--results", type=Path, default=RESULTS / "starts.jsonl")
    args = parser.parse_args()
    lines = "".join(json.dumps(measure(args.data, model, args.repeats)) + "\n" for model in args.models)
    args.results.write_text(lines)
    print(lines, end="")


if __name__ == "__main__":
    main()
