"""Whether answers can be acted on: with many labels, rare labels or several a row, and on texts that fit no label.

    python -m benchmarks.accuracy.against_peers DATA banking77 clinc150 nlupp --learners default frozen

DATA holds `intents/`, `cl15/` and `lifelong70/`. Each run is appended to `--results`, and one that is already there is
not repeated. `--split validation` reads no test row.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.accuracy.tasks import TASKS
from benchmarks.common.data import read_rows
from benchmarks.common.tables import RESULTS
from qtuning.inference.answerer import Answerer
from qtuning.models.loader import load_backbone
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.operations.breakdown import by_label
from qtuning.settings import Machine
from qtuning.settings.keys import parse_assignments
from qtuning.tasks.kinds import kind_of
from qtuning.training.task import Task
from qtuning.training.train import train


class Run(NamedTuple):
    model: str
    task: str
    learner: str
    """`default`, `frozen`, `lora@RATE`, `setfit@RATE`, or settings as in `train.steps=0,seed=2`."""
    split: str


def measure(data: Path, run: Run, machine: Machine) -> dict[str, Any]:
    pin, case = pin_model(run.model), TASKS[run.task](data, run.split)
    settings = new_settings(pin, parse_assignments(run.learner.split(",")) if "=" in run.learner else {})
    backbone, found = load_backbone(pin, settings, machine), {}
    started = time.process_time()
    if run.learner == "default" or "=" in run.learner:
        kind = kind_of(case.train.column_names).name
        answerer = Answerer(backbone, train(backbone, None, Task(run.task, kind, case.train), settings).snapshot)
        seconds, scores = time.process_time() - started, answerer.score(case.held_out)
        if case.off_topic:
            found["off_topic_flagged"] = fmean(bool(answer["unsure"]) for answer in answerer.answer(case.off_topic))
    else:
        from benchmarks.accuracy.peers import learn_peer

        scorer = learn_peer(run.learner, backbone, settings, case.train)
        seconds, scores = time.process_time() - started, scorer(case.held_out)
    found |= scores.metrics | scores.model_dump(include={"score", "unsure_share", "sure_score", "calibration_error"})
    found["mean_recall"] = fmean(label.recall for label in by_label(scores).values() if label.recall is not None)
    rounded = {name: round(value, 4) for name, value in found.items() if value is not None}
    return {"run": run._asdict(), "seconds": round(seconds, 1), **rounded}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--models", nargs="+", default=[DEFAULT_MODEL])
    parser.add_argument(
        "--learners", nargs="+", default=["default"], help="default, frozen, lora@RATE, setfit@RATE or KEY=VALUE,..."
    )
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--results", type=Path, default=RESULTS / "answers.jsonl")
    args = parser.parse_args()
    args.results.touch()
    for run in map(Run._make, product(args.models, args.tasks, args.learners, [args.split])):
        done = [result for result in read_rows(args.results) if result["run"] == run._asdict()]
        result = done[0] if done else measure(args.data, run, Machine(device=args.device, threads=1))
        if not done:
            with args.results.open("a") as file:
                print(json.dumps(result, separators=(",", ":")), file=file)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
