"""The untrained prompt and prefix, and the seeding that makes them repeatable."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from qtuning.models.backbone import Backbone
from qtuning.models.families import FAMILIES
from qtuning.models.shared_layers import HIDDEN, shared_layers
from qtuning.prompts.composer import Composer
from qtuning.settings.method import MethodSettings
from qtuning.training.hyperparameters import hyperparameters_for

AHEAD_BIAS = -24.0
"""A decoder was pretrained causally, so under the prefix-LM mask its attention to later positions starts closed."""
FEW_EXAMPLES, FEW_EXAMPLES_BIAS = 80, -4.0
"""A late prompt from fewer examples is noisy, so its attention bias is lowered: linearly, to this much with none."""


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch for the block, and gives the caller's random state back after it."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


def new_prefix(backbone: Backbone, settings: MethodSettings) -> Tensor:
    return _random_tokens(backbone, settings, settings.prefix.length)


def new_composer(
    backbone: Backbone, settings: MethodSettings, examples: int, prefix: Tensor, older: Tensor | None = None
) -> Composer:
    """A new prompt behind the prefix and the `older` prompts' tokens [tokens, width], on the backbone's device."""
    tuned, prompt = hyperparameters_for(backbone, settings), settings.prompt
    older = torch.empty(0, backbone.width) if older is None else older
    on_prefix, on_older, on_new = tuned.initial_bias
    bias = torch.tensor([on_prefix, *[on_older] * (len(older) // prompt.length), on_new])
    looks_ahead = prompt.gates and settings.attention == "joint" and FAMILIES[backbone.pin.family].one_sequence
    late = tuned.late and prompt.gates and settings.attention == "isolated"
    hidden = torch.where(torch.arange(backbone.layers) < shared_layers(backbone.layers), HIDDEN, 0.0)
    return Composer(
        prefix,
        older,
        _random_tokens(backbone, settings, prompt.length),
        scale=_root_mean_square(backbone.embeddings[: tuned.vocabulary].cpu()),
        mlp=prompt.mlp,
        aggregation=settings.queue.aggregation,
        attention_bias=bias.repeat(backbone.layers, backbone.heads, 1) if prompt.gates else None,
        depth_layers=backbone.layers if prompt.depth else 0,
        ahead=torch.full((backbone.layers, backbone.heads), AHEAD_BIAS) if looks_ahead else None,
        hidden=hidden if late else None,
        offset=FEW_EXAMPLES_BIAS * max(0, 1 - examples / FEW_EXAMPLES) if late else 0.0,
    ).to(backbone.device)


def _root_mean_square(values: Tensor) -> float:
    """Summed in float64, so that the number of threads does not change it, and in parts, which saves a large copy."""
    squares = torch.stack([part.double().square_().sum() for part in values.split(256)])
    return float((squares.sum() / values.numel()).sqrt().float())


def _random_tokens(backbone: Backbone, settings: MethodSettings, count: int) -> Tensor:
    embeddings = backbone.embeddings[: hyperparameters_for(backbone, settings).vocabulary]
    return embeddings[torch.randint(len(embeddings), (count,)).to(backbone.device)].float()
