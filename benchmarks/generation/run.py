"""Tasks with a target: qtuning in each attention mode, beside no prompt at all and beside PEFT prompt tuning.

    python -m benchmarks.generation.run DATA [--models ...] [--tasks ...] [--learners ...] [--seeds 0 1 2]

DATA has a folder for each task, with `train.jsonl` and `test.jsonl`. Each run is appended to `--results`, and a run
that is already there is not repeated. To tune, pass `--split validation` with `--rates` or `--steps`: that holds out
30% of the training rows and reads no test row.
"""

import argparse
import json
import random
import time
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import torch

from benchmarks.generation.peer import RATES, PromptTuning
from qtuning.inference.answerer import Answerer
from qtuning.models.backbone import no_prompt
from qtuning.models.families import FAMILIES
from qtuning.models.loader import load_backbone
from qtuning.models.pins import pin_model
from qtuning.models.presets import new_settings
from qtuning.readouts.registry import new_learner
from qtuning.records import ModelPin
from qtuning.settings import Machine
from qtuning.training.hyperparameters import updates_for
from qtuning.training.task import Task
from qtuning.training.train import train

LEARNERS = {
    "no-prompt": {},
    "peft-prompt": {},
    "isolated": {"attention": "isolated"},
    "causal": {"attention": "causal"},
    "joint": {"attention": "joint"},
}
"""Each learner's settings."""


class Run(NamedTuple):
    model: str
    task: str
    learner: str
    split: str
    steps: int | str
    rate: float | str
    seed: int


def read_rows(folder: Path, split: str) -> tuple[pa.Table, pa.Table]:
    def rows(name: str) -> list[dict[str, str]]:
        return [json.loads(line) for line in (folder / f"{name}.jsonl").read_bytes().splitlines()]

    training = rows("train")
    if split == "test":
        return pa.Table.from_pylist(training), pa.Table.from_pylist(rows("test"))
    random.Random(0).shuffle(training)
    kept = len(training) * 7 // 10
    return pa.Table.from_pylist(training[:kept]), pa.Table.from_pylist(training[kept:])


def measure(run: Run, pin: ModelPin, data: Path, machine: Machine) -> dict[str, object]:
    """Times are the process's CPU seconds on a CPU, so that other work on the machine counts for little."""
    training, held_out = read_rows(data / run.task, run.split)
    changes = {"seed": run.seed, "train.steps": run.steps, "train.rate": run.rate, **LEARNERS[run.learner]}
    settings = new_settings(pin, changes)
    backbone = load_backbone(pin, settings, machine)
    readout = new_learner(backbone, "generation", training, settings).readout
    clock = time.process_time if backbone.device.type == "cpu" else time.perf_counter
    if run.learner == "peft-prompt":
        peer = PromptTuning(readout, settings)
        steps = updates_for(backbone, settings, len(training))
        started = clock()
        peer.learn(training, steps, RATES[pin.family] if run.rate == "auto" else run.rate)
        seconds, scores = clock() - started, peer.score(held_out)
    elif run.learner == "no-prompt":
        nothing = backbone.prepare(no_prompt(backbone))
        steps, seconds, scores = 0, 0.0, readout.score(nothing, held_out)
    else:
        started = clock()
        trained = train(backbone, None, Task(run.task, "generation", training), settings)
        steps, seconds = trained.report.steps, clock() - started
        scores = Answerer(backbone, trained.snapshot).score(held_out)
    where = {"commit": pin.commit, "device": str(backbone.device), "threads": torch.get_num_threads()}
    return {"run": run._asdict(), "metrics": scores.metrics, "steps": steps, "seconds": seconds, **where}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["google/flan-t5-small", "distilbert/distilgpt2"])
    parser.add_argument("--tasks", nargs="+", default=["snips_slot_value"])
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--steps", nargs="+", type=int, default=["auto"])
    parser.add_argument("--rates", nargs="+", type=float, default=["auto"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--results", type=Path, default=Path(__file__).parents[1] / "results" / "generation.jsonl")
    options = parser.parse_args()

    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    done = {Run(**result["run"]): result for result in map(json.loads, options.results.read_text().splitlines())}
    print("| model | task | learner | rate | seed | updates | exact match | token F1 | ROUGE-L | training, s |")
    print("|---" * 10 + "|")
    grid = options.models, options.tasks, options.learners, [options.split], options.steps, options.rates, options.seeds
    for run in map(Run._make, product(*grid)):
        pin = pin_model(run.model)
        if LEARNERS[run.learner].get("attention", "joint") not in FAMILIES[pin.family].attention:
            continue
        if run not in done:
            done[run] = measure(run, pin, options.data, Machine(threads=options.threads))
            with options.results.open("a") as file:
                print(json.dumps(done[run]), file=file)
        result = done[run]
        figures = [f"{result['metrics'][name]:.3f}" for name in ("exact_match", "token_f1", "rouge_l")]
        cells = [run.model, run.task, run.learner, run.rate, run.seed, result["steps"], *figures]
        print("", *cells, f"{result['seconds']:.0f}", "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
