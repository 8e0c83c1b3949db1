"""The learning rates, initial values and numbers of updates of each model family, as tuned on validation rows."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from qtuning.models.backbone import Backbone
from qtuning.records import FamilyName
from qtuning.settings.method import MethodSettings


class Rates(NamedTuple):
    """Adam's learning rates. Those of the prompt and the prefix are in units of the embeddings' root mean square."""

    prompt: float
    prefix: float
    mlp: float
    aggregation: float
    attention_bias: float
    depth: float


@dataclass(frozen=True)
class Hyperparameters:
    rates: Rates
    initial_bias: tuple[float, float, float]
    """The attention bias on the prefix, on older prompts and on the new prompt."""
    vocabulary: int
    """A prompt is initialised from the embeddings of the first so many tokens, which are the frequent ones."""
    epochs: float
    update_bounds: tuple[int, int]
    extra_updates: int = 0
    """`train.steps=auto` is these updates plus the epochs, within the bounds."""
    momentum: float = 0.9
    normalise_gradients: bool = False
    """Whether each parameter group's gradient is scaled to length 1 before Adam sees it."""
    slower_if_wide: bool = False
    """Whether a model that is wider than `TUNED_WIDTH` gets lower rates and a lower initial bias."""
    late: bool = False
    """Whether the prompt is hidden from the first half of the layers."""


# The bias on a generative model's prefix starts at 0, as a decoder puts its spare attention on the first position.
_T5 = Hyperparameters(Rates(0.2, 0.1, 1e-3, 0.01, 0.15, 0.05), (0.0, -4.0, 0.0), 5000, 5, (40, 1000))
ATTENDING: dict[FamilyName, Hyperparameters] = {
    "encoder": Hyperparameters(
        Rates(0.15, 0.01, 3e-4, 0.005, 0.05, 0.04), (-2.0, -5.0, 0.0), 30_000, 2.5, (0, 400), 4, slower_if_wide=True
    ),
    "encoder-decoder": _T5,
    "decoder": replace(_T5, rates=_T5.rates._replace(prompt=0.03, prefix=0.02, attention_bias=0.1)),
}

# In a short run Adam remembers the first, large gradients, and would hardly move once most examples are fitted.
_SHORT = replace(_T5, update_bounds=(20, 1000), momentum=0.7, normalise_gradients=True)
STARTING: dict[FamilyName, Hyperparameters] = {
    "encoder": replace(ATTENDING["encoder"], late=True),
    "encoder-decoder": replace(
        _SHORT, rates=_T5.rates._replace(attention_bias=0.05, depth=0.035), initial_bias=(0.0, -4.0, -1.5)
    ),
    "decoder": replace(_SHORT, rates=ATTENDING["decoder"].rates._replace(attention_bias=0.05, depth=0.015)),
}

TUNED_WIDTH, WIDE_BIAS = 384, -4.0
"""On a wider encoder the rates fall with the square of the width, and the attention bias starts this much lower.

With a bias of 0, even an untrained prompt wrecks the hidden states of MPNet and RoBERTa.
"""


def hyperparameters_for(backbone: Backbone, settings: MethodSettings) -> Hyperparameters:
    """`train.rate` sets the prompt's learning rate, and the others keep their ratio to it."""
    found = (STARTING if settings.queue.use == "start" else ATTENDING)[backbone.pin.family]
    if found.slower_if_wide and backbone.width > TUNED_WIDTH:
        slower = _scaled(found.rates, (TUNED_WIDTH / backbone.width) ** 2)
        prefix, older, new = (bias + WIDE_BIAS for bias in found.initial_bias)
        rates = slower._replace(attention_bias=found.rates.attention_bias)
        found = replace(found, rates=rates, initial_bias=(prefix, older, new))
    if settings.train.rate == "auto":
        return found
    return replace(found, rates=_scaled(found.rates, settings.train.rate / found.rates.prompt))


def updates_for(backbone: Backbone, settings: MethodSettings, epoch_size: int, share: float = 1.0) -> int:
    """The updates grow with the data: on a few examples, more of them only fit noise. `share` shortens the run."""
    if settings.train.steps != "auto":
        return settings.train.steps
    found = hyperparameters_for(backbone, settings)
    fewest, most = found.update_bounds
    updates = found.extra_updates + math.ceil(found.epochs * epoch_size / settings.train.batch_size)
    return math.ceil(share * min(most, max(fewest, updates)))


def _scaled(rates: Rates, factor: float) -> Rates:
    return Rates(*(rate * factor for rate in rates))
