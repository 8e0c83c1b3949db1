"""What the benchmarks of accuracy share: their arguments, their encoder, and a file of results that resumes."""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.common.data import read_rows
from benchmarks.common.tables import RESULTS
from qtuning.models.encoder import Encoder
from qtuning.models.loader import load_backbone
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.models.tokens.text import Text
from qtuning.settings import Machine

STARTED = time.monotonic()


def arguments(description: str, results: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--split", choices=["test", "validation"], default="test", help="validation reads no test row")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bfloat16", action="store_true", help=round_to_bfloat16.__doc__)
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no run after this time")
    parser.add_argument("--results", type=Path, default=RESULTS / results)
    return parser


def resume(args: argparse.Namespace, runs: Iterable[Sequence[Any]], measure: Callable[..., dict[str, float]]) -> None:
    """Calls `measure` with each run that the results lack, and appends its figures."""
    args.results.touch()
    done = [result["run"] for result in read_rows(args.results)]
    for run in runs:
        if [args.model, *run] not in done:
            if time.monotonic() > STARTED + args.seconds:
                raise SystemExit("Out of time. Run it again to go on.")
            figures = {name: round(float(value), 4) for name, value in measure(*run).items()}
            with args.results.open("a") as file:
                print(json.dumps({"run": [args.model, *run], **figures}, separators=(",", ":")), file=file)


def load_encoder(args: argparse.Namespace) -> Any:
    pin = pin_model(args.model)
    encoder: Any = load_backbone(pin, new_settings(pin, {}), Machine(device=args.device, threads=1))
    remember_bare_states(encoder)
    if args.bfloat16:
        round_to_bfloat16(encoder.model)
    return encoder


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
