"""Accuracy from a few rows a label, for the defaults, for the bare model, and with one tuning value changed.

    python -m benchmarks.accuracy.few_rows DATA --rows 2 4 8 20 --draws 0 1 2
    python -m benchmarks.accuracy.few_rows DATA --split validation --rows 4 20 --variants default bare

DATA holds `cl15/` and `lifelong70/`. A variant is `bare` or `default`, perhaps with changes after commas. A change sets
a setting, a field of the encoder's hyperparameters as `tuned.epochs=5`, or a constant as
`heads.discriminant.SHRINKAGE=2`. Each run is appended to `--results`, and one that is already there is not repeated.
"""

from ast import literal_eval
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.common.data import Dataset, read_task
from benchmarks.common.runs import arguments, load_encoder, resume
from qtuning.inference.answerer import Answerer
from qtuning.models.backbone import Backbone
from qtuning.models.presets import new_settings
from qtuning.models.shared_layers import caching_shared_layers
from qtuning.settings.keys import FIELDS, parse_assignments
from qtuning.training.hyperparameters import STARTING
from qtuning.training.task import Task
from qtuning.training.train import train, untuned_score

EMOTIONS = ("07_emotion_happy", "19_emotion_low", "30_emotion_warm")
INTENTS = ("02_banking_transfer_delays", "03_hwu_lists", "08_hwu_food")
TASKS = {
    "validation": ("sst2", "ag_news", *EMOTIONS, "42_emotion_cognitive", "53_emotion_hostile", *INTENTS),
    "test": (
        "sst2",
        "ag_news",
        *EMOTIONS,
        "42_emotion_cognitive",
        "53_emotion_hostile",
        *INTENTS,
        "01_clinc_phone",
        "04_clinc_car_running",
    ),
}


class Run(NamedTuple):
    model: str
    split: str
    task: str
    rows: int
    draw: int
    variant: str


def folder_of(data: Path, task: str) -> Path:
    return data / ("lifelong70" if task[0].isdigit() else "cl15") / task


@contextmanager
def varied(variant: str) -> Iterator[dict[str, str]]:
    """Applies the variant's changes to the code's tuning values, and gives its changes to the settings."""
    changes = parse_assignments(part for part in variant.split(",") if part not in ("bare", "default"))
    with ExitStack() as undo:
        for key in changes.keys() - FIELDS.keys():
            value, tuned = literal_eval(changes[key].replace(";", ",")), STARTING["encoder"]
            if key.startswith("tuned."):
                undo.enter_context(patch.dict(STARTING, encoder=replace(tuned, **{key.partition(".")[2]: value})))
            else:
                undo.enter_context(patch(f"qtuning.{key}", value))
        yield {key: value for key, value in changes.items() if key in FIELDS}


def measure(backbone: Backbone, task: Dataset, run: Run) -> dict[str, float]:
    with varied(run.variant) as changes:
        settings = new_settings(backbone.pin, {"seed": run.draw, **changes})
        if run.variant.startswith("bare"):
            return {"accuracy": untuned_score(backbone, "classification", task.train, task.held_out, settings)}
        trained = train(backbone, None, Task(task.name, "classification", task.train), settings)
        scores = Answerer(backbone, trained.snapshot).score(task.held_out)
    return {"accuracy": scores.score, "calibration_error": scores.calibration_error, "unsure": scores.unsure_share}


def main() -> None:
    parser = arguments(__doc__, "few_rows.jsonl")
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--rows", nargs="+", type=int, default=[2, 4, 8, 20])
    parser.add_argument("--draws", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--variants", nargs="+", default=["bare", "default"])
    args = parser.parse_args()
    encoder = load_encoder(args)

    def read_and_measure(split: str, name: str, rows: int, draw: int, variant: str) -> dict[str, float]:
        task = read_task(folder_of(args.data, name), rows, draw, split)
        return measure(encoder, task, Run(args.model, split, name, rows, draw, variant))

    for name in args.tasks or TASKS[args.split]:
        with caching_shared_layers():
            resume(args, product([args.split], [name], args.rows, args.draws, args.variants), read_and_measure)


if __name__ == "__main__":
    main()
