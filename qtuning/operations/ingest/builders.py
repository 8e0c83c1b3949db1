"""From settings and their recipe to the plain arguments that the method takes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import torch
from torch import Tensor

from qtuning.learning.composer import Composer
from qtuning.learning.memory import Memory
from qtuning.learning.protocols import Backbone, Readout
from qtuning.learning.sampler import Sampler
from qtuning.settings.method import MethodSettings
from qtuning.settings.recipes import RECIPES, Rates, Tuning


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch for the block, and gives the caller's random state back after it."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


def new_sampler(train: pa.Table, readout: Readout, settings: MethodSettings) -> Sampler:
    recipe = RECIPES[settings.recipe]
    pool_rows = max(recipe.pool_rows, recipe.pool_rows_per_label * len(readout.labels))
    return Sampler(train, readout.encode, pool_rows, recipe.uneven)


def updates_for(backbone: Backbone, settings: MethodSettings, rows: int, share: float = 1.0) -> int:
    """They grow with the data. On a few rows, more of them only learn noise and hand it on to like tasks."""
    if settings.train.steps != "auto":
        return settings.train.steps
    tuning = tuning_for(backbone, settings)
    fewest, most = tuning.update_bounds
    passes = math.ceil(tuning.passes * rows / settings.train.batch_size)
    return math.ceil(share * min(most, max(fewest, tuning.extra_updates + passes)))


def rates_for(backbone: Backbone, settings: MethodSettings) -> Rates:
    rates, asked = tuning_for(backbone, settings).rates, settings.train.rate
    return rates if asked == "auto" else Rates(*(rate * (asked / rates.prompt) for rate in rates))


def first_memory(backbone: Backbone, settings: MethodSettings) -> Memory:
    return Memory(torch.empty(0, backbone.width), _token_rows(backbone, settings, settings.prefix.length))


def new_composer(backbone: Backbone, memory: Memory, settings: MethodSettings) -> Composer:
    tuning = tuning_for(backbone, settings)
    prefix, older, new = tuning.gates
    gates = torch.tensor([prefix, *[older] * len(memory.sources), new])
    ahead = tuning.ahead if settings.attention == "joint" and settings.prompt.gates else None
    return Composer(
        memory,
        _token_rows(backbone, settings, settings.prompt.length),
        scale=float(backbone.embeddings[: tuning.scale_tokens].cpu().double().square_().mean().sqrt().float()),
        mlp_width=RECIPES[settings.recipe].mlp_width * settings.prompt.mlp,
        aggregation=settings.queue.aggregation,
        gates=gates.repeat(backbone.layers, backbone.heads, 1) if settings.prompt.gates else None,
        depth_layers=backbone.layers if settings.prompt.depth else 0,
        ahead=None if ahead is None else torch.full((backbone.layers, backbone.heads), ahead),
    ).to(backbone.device)


def _token_rows(backbone: Backbone, settings: MethodSettings, count: int) -> Tensor:
    embeddings = backbone.embeddings[: tuning_for(backbone, settings).starting_tokens]
    return embeddings[torch.randint(len(embeddings), (count,)).to(backbone.device)].float()


def tuning_for(backbone: Backbone, settings: MethodSettings) -> Tuning:
    recipe = RECIPES[settings.recipe]
    tunings = recipe.starting if settings.queue.use == "start" else recipe.families
    return tunings[backbone.pin.family].at_width(backbone.width)
