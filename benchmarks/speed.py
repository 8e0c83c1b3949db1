"""Training and prediction times, side by side in one run. The contenders take turns, and the median counts.

    python -m benchmarks.speed DATA peers     # training with a full queue, against PEFT
    python -m benchmarks.speed DATA growth    # under recipe 1, one task at later and later places of a stream

On the CPU the clock is the process's own, with one thread, so that other work on the machine counts for less.
"""

import argparse
import json
import platform
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import pyarrow as pa
import torch

from benchmarks.accuracy import RESULTS
from benchmarks.cells import new_learner
from benchmarks.learners import Queue
from benchmarks.streams import Task, read_stream
from qtuning.inference.answerer import Answerer
from qtuning.models.loader import choose_device, load_backbone
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.operations.ingest.trainer import make_room, train
from qtuning.settings import Machine

MEASURED_TASK = 12
"""Of lifelong70: five labels, short texts."""
GROWTH_STEPS = 8
GROWTH_PREDICTIONS = 7
"""One takes a second, which is too short to time on a shared machine."""
PLACES = {"default": (11, 40, 70), "progressive": (11, 40, 70)}


def timed(work: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    """Each contender ends by reading results back, so a GPU has finished when it returns."""
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    started = clock()
    result = work()
    return clock() - started, result


def memories(learner: Queue, tasks: list[Task]) -> list[bytes | None]:
    """The memory before each task. Cost depends only on its shape, so each gets no steps and a few rows."""
    quick = learner.settings.train.model_copy(update={"steps": 0})
    filler = replace(learner, settings=learner.settings.model_copy(update={"train": quick}))
    before = [filler.memory]
    for task in tasks:
        filler.learn(replace(task, train=task.train[:1]))
        before.append(filler.memory)
    return before


def against_peers(tasks: list[Task], model: str, machine: Machine, repeats: int) -> dict[str, Any]:
    from benchmarks.peers import RATES, Embedder

    pin, task = pin_model(model), tasks[MEASURED_TASK]
    settings = new_settings(pin, {})
    backbone = load_backbone(pin, settings, machine)
    memory = memories(Queue(backbone, settings), tasks[: settings.queue.size])[-1]

    def ours(progress: Callable[[int, int], None]) -> None:
        room, rows = make_room(memory, settings)[0], task.train
        train(backbone, room, task.name, "classification", rows, rows[:0], settings, progress=progress)

    def theirs(peer: Embedder, progress: Callable[[int, int], None]) -> None:
        peer.learn(task, progress)

    learners = {"default": ours}
    for name in ("lora", "peft-prompt", "peft-prefix"):
        learners[name] = partial(theirs, Embedder(backbone, settings, name, RATES[name], settings.prompt.length))
    clock = time.perf_counter if backbone.device.type == "cuda" else time.process_time
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name in [*learners] * repeats:
        marks: list[float] = []
        whole, _ = timed(partial(learners[name], lambda *_, marks=marks: marks.append(clock())), backbone.device)
        seconds[name]["update"].append(round(median(after - before for before, after in pairwise(marks)), 4))
        seconds[name]["training"].append(round(whole, 4))
    return {"prompt_rows": settings.prompt.length, "training_rows": len(task.train), "seconds": seconds}


def growth(tasks: list[Task], model: str, machine: Machine, repeats: int) -> dict[str, Any]:
    """Each measurement has a process of its own, so that the peak memory is its own."""
    runs: dict[tuple[str, int], list[dict[str, float]]] = defaultdict(list)
    before = {name: memories(new_learner(name, 0, model, machine), tasks[: max(PLACES[name]) - 1]) for name in PLACES}
    with ProcessPoolExecutor(1, mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
        for repeat in range(repeats):
            for name in PLACES if repeat == 0 else ["default"]:
                for place in PLACES[name]:
                    arguments = (name, before[name][place - 1], tasks[MEASURED_TASK], model, machine)
                    runs[name, place].append(pool.submit(_one_arrival, *arguments).result())
    points = [
        {"variant": name, "task": place, **{key: round(median(run[key] for run in same), 4) for key in same[0]}}
        for (name, place), same in runs.items()
    ]
    return {"steps": GROWTH_STEPS, "points": points}


def _learn(learner: Queue, memory: bytes | None, task: Task) -> Callable[[pa.Table], Any]:
    """De-Q, training, and the keys and values that prediction then uses."""
    memory = make_room(memory, learner.settings)[0]
    trained = train(learner.backbone, memory, task.name, "classification", task.train, task.train[:0], learner.settings)
    return Answerer(learner.backbone, trained.snapshot).score


def _one_arrival(variant: str, memory: bytes | None, task: Task, model: str, machine: Machine) -> dict[str, float]:
    learner = new_learner(variant, 0, model, machine)
    steps = learner.settings.train.model_copy(update={"steps": GROWTH_STEPS})
    learner.settings, device = learner.settings.model_copy(update={"train": steps}), learner.backbone.device
    training, scorer = timed(partial(_learn, learner, memory, task), device)
    prediction = median(timed(partial(scorer, task.held_out), device)[0] for _ in range(GROWTH_PREDICTIONS))
    return {"training": training, "prediction": prediction, "peak_bytes": _own_peak(device)}


def _own_peak(device: torch.device) -> int:
    """getrusage would count the parent's memory too, so this asks Linux."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds lifelong70/")
    parser.add_argument("measure", choices=["peers", "growth"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--results", type=Path, default=RESULTS, help="a folder")
    args = parser.parse_args()
    device, measure = choose_device(args.device), {"peers": against_peers, "growth": growth}[args.measure]
    tasks = read_stream(args.data, "lifelong70", 20, 0)
    result = measure(tasks, args.model, Machine(device=args.device, threads=1), args.repeats)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"one {platform.machine()} CPU thread"
    text = json.dumps({"model": args.model, "hardware": hardware, "torch": torch.__version__, **result})
    (args.results / f"speed-{args.measure}-{device.type}.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
