"""Accuracy from a few rows a label, for the defaults, for the bare model, and with one tuning value changed.

    python -m benchmarks.few_rows DATA --rows 2 4 8 20 --draws 0 1 2
    python -m benchmarks.few_rows DATA --split validation --rows 4 20 --variants default default,prompt.mlp=false

DATA holds `cl15/` and `lifelong70/`. A variant is `bare` or `default`, perhaps with changes after commas. A change sets a
setting, a field of the encoder's hyperparameters as `tuned.epochs=5`, or a constant as
`heads.discriminant.SHRINKAGE=2`. Each run is appended to `--results`, and one that is already there is not repeated.
"""

import argparse
import json
import math
import time
from ast import literal_eval
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from benchmarks.streams import Dataset, read_rows, read_task
from benchmarks.tables import RESULTS
from qtuning.inference.answerer import Answerer
from qtuning.models.backbone import Backbone
from qtuning.models.encoder import Encoder
from qtuning.models.loader import load_backbone
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.models.shared_layers import caching_shared_layers
from qtuning.models.tokens.text import Text
from qtuning.settings import Machine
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
        "amazon",
        *EMOTIONS,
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


def round_to_bfloat16(model: torch.nn.Module) -> None:
    """Does the linear layers' products in bfloat16, which is twice as fast on some CPUs."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.forward = partial(_rounded_product, layer.bfloat16())


def _rounded_product(layer: torch.nn.Linear, states: torch.Tensor) -> torch.Tensor:
    """The wide states inside a feed-forward block stay in bfloat16."""
    product = torch.nn.functional.linear(states.bfloat16(), layer.weight, layer.bias)
    return product if layer.out_features > layer.in_features else product.float()


def remember_bare_states(encoder: Encoder) -> None:
    """With no prompt, each text is read once, so that a run which only fits a head costs nearly nothing."""
    read, known = encoder.read, {}

    def remembering(prompts: Sequence[Any], texts: Sequence[Text]) -> list[torch.Tensor]:
        if len(prompts[0]) or any(text.window for text in texts):
            return read(prompts, texts)
        if new := [text for text in texts if text.key not in known]:
            known.update(zip((text.key for text in new), read(prompts[: len(new)], new), strict=True))
        return [known[text.key] for text in texts]

    encoder.read = remembering


def measure(backbone: Backbone, task: Dataset, run: Run) -> dict[str, float]:
    with varied(run.variant) as changes:
        settings = new_settings(backbone.pin, {"seed": run.draw, **changes})
        if run.variant.startswith("bare"):
            return {"accuracy": untuned_score(backbone, "classification", task.train, task.held_out, settings)}
        trained = train(backbone, None, Task(task.name, "classification", task.train), settings)
        answers = Answerer(backbone, trained.snapshot).answer_table(task.held_out)
        pairs = list(zip(answers, task.held_out["label"].to_pylist(), strict=True))
    return {
        "accuracy": fmean(answer["label"] == label for answer, label in pairs),
        "log_loss": fmean(-math.log(max(answer["probabilities"][label], 1e-9)) for answer, label in pairs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--split", choices=TASKS, default="test")
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--rows", nargs="+", type=int, default=[2, 4, 8, 20])
    parser.add_argument("--draws", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--variants", nargs="+", default=["bare", "default"])
    parser.add_argument("--bfloat16", action="store_true", help=round_to_bfloat16.__doc__)
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no run after this time")
    parser.add_argument("--results", type=Path, default=RESULTS / "few_rows.jsonl")
    args = parser.parse_args()
    args.results.touch()
    done, end = {Run(*result["run"]) for result in read_rows(args.results)}, time.monotonic() + args.seconds
    pin = pin_model(args.model)
    backbone: Any = load_backbone(pin, new_settings(pin, {}), Machine(device="cpu", threads=1))
    remember_bare_states(backbone)
    if args.bfloat16:
        round_to_bfloat16(backbone.model)
    for name in args.tasks or TASKS[args.split]:
        with caching_shared_layers():
            for draw, rows, variant in product(args.draws, args.rows, args.variants):
                if (run := Run(args.model, args.split, name, rows, draw, variant)) in done:
                    continue
                if time.monotonic() > end:
                    raise SystemExit("Out of time. Run it again to go on.")
                found = measure(backbone, read_task(folder_of(args.data, name), rows, draw, args.split), run)
                result = {"run": run, **{key: round(value, 4) for key, value in found.items()}}
                with args.results.open("a") as file:
                    print(json.dumps(result, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main()
