"""Training times, side by side in one run. The contenders take turns, and the median counts.

    python -m benchmarks.speed.training DATA    # training with a full queue, against PEFT's LoRA

On the CPU the clock is the process's own, with one thread, so that other work on the machine counts for less.
"""

import argparse
import json
import platform
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks.common.data import Dataset, read_stream
from benchmarks.common.learners import Queue
from benchmarks.common.tables import RESULTS
from qtuning.models.frozen_linear import use_onednn
from qtuning.models.loader import choose_device, load_backbone
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.settings import Machine
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import train

MEASURED_TASK = 12
"""Of lifelong70: five labels, short texts."""


def timed(work: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    """Each contender ends by reading results back, so a GPU has finished when it returns."""
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    started = clock()
    result = work()
    return clock() - started, result


def memories(learner: Queue, tasks: list[Dataset]) -> list[bytes | None]:
    """The memory before each task. Cost depends only on its shape, so each gets no steps and a few rows."""
    quick = learner.settings.train.model_copy(update={"steps": 0})
    filler = replace(learner, settings=learner.settings.model_copy(update={"train": quick}))
    before = [filler.memory]
    for task in tasks:
        filler.learn(replace(task, train=task.train[:1]))
        before.append(filler.memory)
    return before


def against_peers(tasks: list[Dataset], model: str, machine: Machine, repeats: int) -> dict[str, Any]:
    from benchmarks.accuracy.adapters import RATES, Embedder

    pin, task = pin_model(model), tasks[MEASURED_TASK]
    settings = new_settings(pin, {})
    backbone = load_backbone(pin, settings, machine)
    memory = memories(Queue(backbone, settings), tasks[: settings.queue.size])[-1]

    def ours(progress: Callable[[int, int], None]) -> None:
        room, rows = make_room(memory, settings)[0], task.train
        train(backbone, room, Task(task.name, "classification", rows), settings, progress=progress)

    peer = Embedder(backbone, settings, "lora", RATES["lora"])
    use_onednn(peer.bare)
    learners = {"default": ours, "lora": partial(peer.learn, task)}
    clock = time.perf_counter if backbone.device.type == "cuda" else time.process_time
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name in [*learners] * repeats:
        marks: list[float] = []
        whole, _ = timed(partial(learners[name], lambda *_, marks=marks: marks.append(clock())), backbone.device)
        seconds[name]["update"].append(round(median(after - before for before, after in pairwise(marks)), 4))
        seconds[name]["training"].append(round(whole, 4))
    return {"prompt_rows": settings.prompt.length, "training_rows": len(task.train), "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds lifelong70/")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--results", type=Path, default=RESULTS, help="a folder")
    args = parser.parse_args()
    device = choose_device(args.device)
    tasks = read_stream(args.data, "lifelong70", 20, 0)
    result = against_peers(tasks, args.model, Machine(device=args.device, threads=1), args.repeats)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"one {platform.machine()} CPU thread"
    text = json.dumps({"model": args.model, "hardware": hardware, "torch": torch.__version__, **result})
    (args.results / f"speed-peers-{device.type}.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
