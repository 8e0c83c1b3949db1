"""All that decides a trained prompt and is not a setting. A released recipe never changes.

Code takes these values as arguments, and never asks for a recipe's number.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from qtuning.records import FamilyName


class Rates(NamedTuple):
    """Adam's. Those of the prompt and the prefix are in units of the embeddings' root mean square."""

    prompt: float
    prefix: float
    mlp: float
    aggregation: float
    gates: float
    depth: float


@dataclass(frozen=True)
class Wide:
    """How a model wider than those that a tuning was made for starts and trains."""

    width: int
    """Beyond it the rates fall with the square of the width. A gate is one number, and keeps its rate."""
    shut: float
    """The gates start this much lower. Open, even an untrained prompt wrecks the states of MPNet and RoBERTa."""


@dataclass(frozen=True)
class Descent:
    momentum: float = 0.9
    unit_gradients: bool = False
    """Whether the gradient of each kind of parameter is scaled to length 1 before Adam sees it.

    In a short run Adam remembers the first, large gradients, and without this hardly moves once most rows are fitted.
    """


class Damping(NamedTuple):
    """A prompt from a few rows is much noise, so the queue may keep less than all of it."""

    half_rows: float
    """A task with this many rows moves its entry half of the way from its start to its trained prompt."""
    fade: float
    """How far it then falls back towards the origin."""

    def follow(self, rows: int) -> float:
        return rows / (rows + self.half_rows)


@dataclass(frozen=True)
class Tuning:
    """For one model family. `train.steps=auto` is `extra_updates` and some passes over the rows, within bounds."""

    attention: str
    rates: Rates
    gates: tuple[float, float, float]
    """Where those of the prefix, of older prompts and of the new prompt start."""
    passes: float
    extra_updates: int
    update_bounds: tuple[int, int]
    scale_tokens: int
    """The embeddings' root mean square is taken over this many."""
    starting_tokens: int | None
    """A prompt starts from tokens among this many. Vocabularies list frequent ones early."""
    ahead: float | None = None
    """Where the gate on attention to later places starts, under `joint`. Without one, `joint` has no depth either."""
    wide: Wide | None = None
    descent: Descent = Descent()
    damping: Damping | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The defaults that go with it, under `queue.use=start`."""

    def at_width(self, width: int) -> "Tuning":
        if self.wide is None or width <= self.wide.width:
            return self
        slower = Rates(*(rate * (self.wide.width / width) ** 2 for rate in self.rates))
        prefix, older, new = (gate - self.wide.shut for gate in self.gates)
        return replace(self, rates=slower._replace(gates=self.rates.gates), gates=(prefix, older, new))


@dataclass(frozen=True)
class DiscriminantRules:
    few_labels: int = 12
    penalty: float = 1.5
    penalty_for_many: float = 0.5
    """On features whose variances add up to 1."""
    words_weight: float = 1.0
    """How many training rows a label's own words count as."""
    label_axes_length: float = 3.0
    """Among few labels, the directions in which their words differ are read a second time, at this length."""
    scatter_rows: int = 2048
    scatter_words: int = 256
    folds: int = 5
    refit_share: float = 0.25
    """In training, the folds' heads are fitted again once this share of the rows has newer features."""
    sharpness: float = 2.3
    """The folds' scores times sharpness * ln(labels) are the logits that a prompt is trained on."""
    tolerated: float = 1.25
    """The leave-one-out head takes of each label at most this many times the geometric mean of their rows."""

    def sharpness_for(self, labels: int) -> float:
        return self.sharpness * math.log(labels)


@dataclass(frozen=True)
class TopicRules:
    """For telling that a text is unlike the task's rows."""

    last_layer_share: float = 2.0
    """On top of the head's own, among many labels. Among few, a prompt draws any text's last layer to one of them."""
    few_labels: int = 12
    centring: float = 0.7
    """Many labels cover a wide field, and this share of their mean is taken off. For few, that mean is the topic."""
    enough_unseen: int = 50
    """From this many validation rows on, the floor and the probabilities are fitted to those."""
    fewest_rows: int = 16
    judged_rows: int = 2048


@dataclass(frozen=True)
class TagRules:
    """For several labels a row."""

    penalty: float = 0.15
    label_axes_length: float = 1.0
    usual_score: float = 0.35
    usual_rows: float = 2.0
    """A label's scale rests on its own rows' scores, and on this many of the usual one."""
    fitted_rows: int = 4096
    clear_doubt: float = 0.6
    """`review` suspects a label whose probability is this far on the wrong side, where 1 is all the way."""


@dataclass(frozen=True)
class HeadRules:
    last_layer_share: float = 2.0
    least_spread: float = 0.01
    few_labels: int = 12
    """Up to here a ridge head answers better than a logistic one. Among many, it confuses labels that are alike."""
    penalty: float = 1.0
    """On features whose variances add up to 1."""
    sharpness: float = 3.5
    """Ridge scores times 1 + sharpness * ln(labels) are logits that are about calibrated."""
    logistic_iterations: int = 100
    label_axes_length: float = 3.0
    """A ridge head reads the directions in which the labels' words differ a second time, at this length."""
    label_words_weight: float = 3.0
    """How many training rows a label's own words count as."""
    input_dropout: float = 0.1
    crop_tokens: int = 72
    """An update sees a random stretch of a longer single text: cheaper, and a new row each time."""
    left_out_penalty: float = 2.0
    left_out_sharpness: float = 5.0
    """Makes logits of the leave-one-out head's scores, soft enough that every row keeps teaching."""
    left_out_rows: int = 512
    """That head is solved again at every update, so it takes at most this many rows, and as many labels' words."""
    key_rows: int = 32
    trial_rows: int = 32
    trial_labels: int = 8
    """A start is tried on this many rows, of at most this many labels."""
    wordy_share: float = 1.0
    """The least share of the labels that must be words, and not codes, for their words to be used."""
    discriminant: DiscriminantRules | None = None
    """With these, it answers in place of the ridge and the logistic head, and can tell when it is unsure."""
    most_weights: float = math.inf
    """A head with very many labels reads only as many of the last layers as keep it under this size."""
    tags: TagRules = TagRules()
    topics: TopicRules = TopicRules()

    def sharpness_for(self, labels: int) -> float:
        return 1 + self.sharpness * math.log(labels)


@dataclass(frozen=True)
class StartRules:
    like: float = 0.5
    """The cosine between keys from which two tasks count as alike."""
    follow: float = 0.75
    """How far a start moves towards the prompt that was trained from it. All the way would keep that task's noise."""
    fade: float = 0.1
    """How far a start falls back towards the origin when it is used, so that it stays bounded on an endless stream."""
    resumed: float = 1.0
    """The least share of its updates that an append takes, if it goes on from the task's own prompt."""
    trial_share: float = 0.4
    """Choosing a start reads this share of the rows that the updates read, and makes no backward pass."""
    trial_rows: tuple[int, int] = (4, 32)
    """The fewest and the most for each candidate."""
    trial_errors: float = 2.0
    """A candidate whose loss is within this many standard errors of the lowest counts as no worse."""
    trial_slack: float = 0.5
    """So does one that gives up no more than this share of the best one's lead over the origin."""


@dataclass(frozen=True)
class Recipe:
    """The defaults, here and in the rules above, are recipe 1. A later recipe replaces some."""

    families: Mapping[FamilyName, Tuning]
    """Under `queue.use=attend`."""
    starting: Mapping[FamilyName, Tuning] = field(default_factory=dict)
    """Under `queue.use=start`, which a new stream takes if its family is here."""
    head: HeadRules = HeadRules()
    written_topics: TopicRules | None = None
    """With these, a generative model can tell when it is unsure of a label."""
    starts: StartRules = StartRules()
    additions: bool = True
    """What `auto` means for each of our additions that the model can have."""
    mlp_width: int = 128
    falling_share: float = 0.5
    """Over this last share of the updates the rates fall to zero, so that the prompt settles."""
    pool_rows: int = 4096
    pool_rows_per_label: int = 0
    """With many labels the pool grows to this."""
    uneven: float = math.inf
    """Where one label has more than this many times the rows of another, updates draw all labels equally often."""
    validation_rows: int = 512
    validations: int = 3
    retention_period: int = 8
    """Retention needs passes of its own, so it runs every so many updates, with that many times its weight."""
    retained_tokens: int = 8
    """Retention and the choice of a start see only the first target tokens: each has a vocabulary of numbers."""
    longest_prefix: float = 0.75
    """In training, a plain text's prefix is from none of its tokens to just under this share of them."""
    output_growth: tuple[float, int] = (1.5, 4)
    """An output may be this many times the longest in training, and this many tokens more."""


# The prefix's gates start open: a decoder-only model rests its spare attention on the first position.
_T5 = Tuning("isolated", Rates(0.2, 0.1, 1e-3, 0.01, 0.15, 0.05), (0.0, -4.0, 0.0), 5, 0, (40, 1000), 5000, 5000)
_FIRST = Recipe(
    {
        "encoder": Tuning(
            "isolated", Rates(0.15, 0.01, 3e-4, 0.005, 0.05, 0.04), (-2.0, -5.0, 0.0), 2.5, 4, (0, 400), 30_000, None
        ),
        "encoder-decoder": _T5,
        "decoder": replace(_T5, attention="causal", rates=Rates(0.03, 0.02, 1e-3, 0.01, 0.1, 0.05)),
    }
)
_STARTING = {
    "queue.use": "start",
    "prompt.warm_start": True,
    "prefix.length": 0,
    "queue.aggregation": False,
    "retention.weight": 0.0,
}
_T5_STARTING = replace(
    _T5,
    rates=Rates(0.2, 0.1, 1e-3, 0.01, 0.05, 0.035),
    gates=(0.0, 0.0, -1.5),
    update_bounds=(20, 1000),
    descent=Descent(momentum=0.7, unit_gradients=True),
    settings={**_STARTING, "prompt.length": 40, "train.batch_size": 8},
)
_ENCODER = replace(_FIRST.families["encoder"], wide=Wide(384, shut=4.0))
_DECODER = replace(_FIRST.families["decoder"], ahead=-24.0)
_SECOND = replace(
    _FIRST,
    families={**_FIRST.families, "encoder": _ENCODER, "decoder": _DECODER},
    head=HeadRules(wordy_share=0.8, discriminant=DiscriminantRules(), most_weights=2**21),
    written_topics=TopicRules(judged_rows=512),
    pool_rows_per_label=16,
    uneven=1.5,
    starts=StartRules(resumed=0.5),
    starting={
        "encoder": replace(_ENCODER, damping=Damping(30, 0.1), settings=_STARTING),
        "encoder-decoder": _T5_STARTING,
        "decoder": replace(
            _DECODER,
            rates=Rates(0.03, 0.02, 1e-3, 0.01, 0.05, 0.015),
            update_bounds=_T5_STARTING.update_bounds,
            descent=_T5_STARTING.descent,
            settings=_T5_STARTING.settings,
        ),
    },
)
RECIPES = {1: _FIRST, 2: _SECOND}
NEWEST = max(RECIPES)
