"""One cell of a table: one variant on one stream in one order."""

import functools
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.learners import MultiTask, OnePrompt, Queue
from benchmarks.streams import read_stream
from benchmarks.suites import MEASURED, Cell
from benchmarks.variants import VARIANTS, parse_variant
from qtuning.learning.protocols import Backbone
from qtuning.models.compatibility import resolve_settings
from qtuning.models.loader import load_backbone
from qtuning.models.pins import pin_model
from qtuning.settings import Machine, Settings


class Bench(NamedTuple):
    data: Path
    model: str
    machine: Machine


def new_learner(variant: str, seed: int, model: str, machine: Machine) -> Any:
    name, settings, rate = parse_variant(variant, seed)
    settings = resolve_settings(pin_model(model), settings)
    backbone = _backbone(model, settings.attention, machine)
    if VARIANTS[name].learner != "peer":
        strategy = {"queue": Queue, "one-prompt": OnePrompt, "multi-task": MultiTask}[VARIANTS[name].learner]
        return strategy(backbone, settings)
    from benchmarks import peers

    if name == "frozen":
        return peers.Embedder(backbone, settings)
    if name == "setfit":
        return peers.SetFit(backbone, settings, rate or peers.RATES[name])
    return peers.Embedder(backbone, settings, name, rate or peers.RATES[name])


def run_cell(cell: Cell, bench: Bench) -> dict[str, Any]:
    """Scores each task when it is learned, and again once the stream has ended.

    A snapshot cannot change, and scoring costs as much as training. So of the learners that keep snapshots, only
    our defaults on the `MEASURED` streams, in order 0, are scored again. A peer's tasks share nothing, so it cannot
    forget.
    """
    tasks = read_stream(bench.data, cell.stream, cell.rows, cell.order, cell.split)
    learner = new_learner(cell.variant, cell.order, bench.model, bench.machine)
    device = learner.backbone.device
    again = cell.variant == "one-prompt" or (cell.variant == "default" and cell.order == 0 and cell.stream in MEASURED)
    learned, first, seconds, peak = [], [], 0.0, 0
    groups = [tasks] if isinstance(learner, MultiTask) else [[task] for task in tasks]
    for group in groups:
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        started = time.perf_counter()
        new = learner.learn_all(group) if isinstance(learner, MultiTask) else [learner.learn(group[0])]
        seconds += time.perf_counter() - started
        peak = max(peak, torch.cuda.max_memory_allocated(device) if device.type == "cuda" else 0)
        first += [one.scores(task.held_out) for one, task in zip(new, group, strict=True)]
        learned += [one if again else None for one in new]
        last = new[-1]
        print(*cell, f"{len(first)}/{len(tasks)} {first[-1].score:.3f}", file=sys.stderr, flush=True)
    final = [
        one.scores(task.held_out) if one else scores for one, task, scores in zip(learned, tasks, first, strict=True)
    ]
    return {
        **cell._asdict(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "when_learned": [round(scores.score, 4) for scores in first],
        "final": {task.name: round(scores.score, 4) for task, scores in zip(tasks, final, strict=True)},
        "scored_again": all(learned),
        "macro_f1": round(sum(scores.metrics["macro_f1"] for scores in final) / len(tasks), 4),
        "trained_numbers": last.trained_numbers,
        "stored_bytes": last.stored_bytes,
        "seconds_per_task": round(seconds / len(tasks), 2),
        "peak_gpu_bytes": peak,
    }


@functools.cache
def _backbone(model: str, attention: str, machine: Machine) -> Backbone:
    return load_backbone(pin_model(model), Settings(attention=attention), machine)
