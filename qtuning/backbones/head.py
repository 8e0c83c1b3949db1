"""An encoder's readout: a linear head on the pooled states of its last layer, or of all layers."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import torch
from tokenizers import Encoding
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, normalize

from qtuning.backbones.linear import LeaveOneOut, fit_logistic, fit_ridge
from qtuning.backbones.tokenizing import CuttingTokenizer
from qtuning.learning.metrics import score_labels
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Prepared, Recipe
from qtuning.records import Scores

if TYPE_CHECKING:
    from qtuning.backbones.encoder import Encoder

RECIPE = Recipe(
    steps=4,
    rate=0.15,
    prefix_rate=0.01,
    mlp_rate=3e-4,
    aggregation_rate=0.005,
    gate_rate=0.05,
    depth_rate=0.04,
    prefix_gate=-2.0,
    new_gate=0.0,
    old_gate=-5.0,
)
PASSES, MOST_STEPS = 2.5, 400
INPUT_DROPOUT = 0.1
FEW_LABELS = 12
"""Up to here a ridge head answers better than a logistic one. Among many labels, it confuses those that are alike."""
PENALTY = 1.0
"""Of the head that answers, on features whose variances add up to 1."""
LABEL_AXES_LENGTH = 3.0
"""A ridge head reads the directions in which the labels' words differ a second time, at this length."""
LABEL_WORDS_WEIGHT = 3.0
"""How many training rows a label's own words count as."""
CROP_TOKENS = 72
"""A step sees a random stretch of a longer single text: cheaper, and a new row each time."""
RIDGE_PENALTY = 2.0
"""Of the leave-one-out head, which the steps train against."""
RIDGE_SHARPNESS = 5.0
"""Ridge scores lie between about 0 and 1. Times this they are logits, soft enough that every row keeps teaching."""
RIDGE_ROWS = 512
"""That head is solved again at every step, so it takes at most this many rows, and as many labels' words."""
KEY_ROWS = 32


class Text(NamedTuple):
    ids: list[int]
    types: list[int]
    label: int | None
    second: int = 0
    """Where the second text of a pair begins. 0 for a single text."""
    place: int | None = None
    """In the leave-one-out head's table."""


class Head:
    warnings: tuple[str, ...] = ()

    def __init__(
        self,
        encoder: Encoder,
        tokenizer: CuttingTokenizer,
        *,
        labels: Sequence[str],
        max_tokens: int,
        layer_weights: Tensor,
        weight: Tensor,
        bias: Tensor,
    ) -> None:
        self.encoder = encoder
        self.tokenizer = tokenizer
        self.labels = tuple(labels)
        self.max_tokens = max_tokens
        self.layer_weights = layer_weights.to(encoder.device)
        """[layers read, 1], for the last of the model's layers."""
        self.weight = weight.to(encoder.device).requires_grad_()
        self.bias = bias.to(encoder.device).requires_grad_()
        self.label_rows: list[Text] = []
        self.standardised = False
        self.leaves_one_out = False
        self.ridge: LeaveOneOut | None = None
        self.places: dict[tuple[int, ...], int] = {}
        self.newer: dict[int, Tensor] = {}
        """The features that the last step saw, by place."""

    def add_label_words(self) -> None:
        """Makes each label a training row of its own, unless the labels are codes."""
        texts = [label_text(label) for label in self.labels]
        wordy = all(re.search(r"[^\W\d]{2}|[^\W\x00-\x7f]", text) for text in texts)
        if wordy and len({re.sub(r"[\W\d]", "", text) for text in texts}) > 1:
            self.label_rows = self.encode(pa.table({"text": texts, "label": self.labels}))

    def recipe(self, rows: int, batch_size: int) -> Recipe:
        """Steps grow with the data. On a few rows, more of them only learn noise and hand it on to like tasks."""
        return replace(RECIPE, steps=min(MOST_STEPS, RECIPE.steps + math.ceil(PASSES * rows / batch_size)))

    def encode(self, table: pa.Table) -> list[Text]:
        numbers = {label: number for number, label in enumerate(self.labels)}
        labels: list[Any] = table["label"].to_pylist() if "label" in table.column_names else [None] * len(table)
        rows, paired = zip(self.tokenizer.encode(table), labels, strict=True), "text_pair" in table.column_names
        return [
            Text(encoding.ids, encoding.type_ids, numbers.get(label), _second(encoding) if paired else 0)
            for encoding, label in rows
        ]

    @torch.no_grad()
    def key(self, examples: Sequence[Text]) -> Tensor:
        """The bare model's mean embedding of some texts, beside that of the labels' words if they have any."""
        bare = Prompt(torch.empty(0, self.encoder.width, device=self.encoder.device))
        halves = [
            self._states(bare, [*map(crop, texts[:KEY_ROWS])])[:, -1, : self.encoder.width].mean(dim=0)
            for texts in (examples, self.label_rows)
            if texts
        ]
        return normalize(torch.stack([halves[0], halves[-1]]), dim=1).flatten() / math.sqrt(2)

    def vary(self, examples: Sequence[Text]) -> Sequence[Text]:
        """Long texts are cropped, and one label's words join the batch. The leave-one-out head follows."""
        if self.ridge and self.newer:
            self.ridge.features[list(self.newer)] = torch.stack(list(self.newer.values()))
            self.ridge.refit()
            self.newer.clear()
        words = [self.label_rows[int(torch.randint(len(self.labels), ()))]] if self.label_rows else []
        return [crop(text._replace(place=self.places.get(tuple(text.ids)))) for text in (*examples, *words)]

    def parameters(self) -> list[Tensor]:
        return [self.weight, self.bias]

    @torch.no_grad()
    def calibrate(self, prompt: Prompt, examples: Sequence[Text]) -> None:
        texts = [*examples, *self.label_rows]
        states = self._states(prompt, texts)
        if not self.standardised:
            # Texts differ far less in some layers and models than in others, and one penalty must suit them all.
            spread = states[:, -len(self.layer_weights) :].var(dim=0, correction=0).sum(dim=1, keepdim=True).sqrt()
            self.layer_weights, self.standardised = self.layer_weights / spread.clamp(min=0.01), True
        features = self._features(states)
        truth = torch.tensor([text.label for text in texts])
        counts = torch.tensor([1.0] * len(examples) + [LABEL_WORDS_WEIGHT] * len(self.label_rows))
        weight, bias = self._fit(features.cpu(), truth, counts)
        self.weight.copy_(weight)
        self.bias.copy_(bias)
        if self.leaves_one_out:
            rows = [*range(len(examples))[:RIDGE_ROWS], *range(len(examples), len(texts))[:RIDGE_ROWS]]
            table = (part[rows].to(features.device) for part in (features, truth, counts))
            self.ridge = LeaveOneOut(*table, classes=len(self.labels), penalty=RIDGE_PENALTY)
            self.places = {tuple(texts[row].ids): place for place, row in enumerate(rows)}
            self.newer.clear()

    def loss(self, prompt: Prompt, examples: Sequence[Text], *, training: bool) -> Tensor:
        states = self.encoder.pooled([prompt] * len(examples), examples, INPUT_DROPOUT if training else 0.0)
        truth = torch.tensor([text.label for text in examples], device=states.device)
        if not (training and self.ridge):
            return cross_entropy(self.logits(states), truth, reduction="sum")
        features, places = self._features(states), [text.place for text in examples]
        self.newer |= {place: row for place, row in zip(places, features.detach(), strict=True) if place is not None}
        with torch.autocast(states.device.type, enabled=False):
            return cross_entropy(RIDGE_SHARPNESS * self.ridge.scores(features, places), truth, reduction="sum")

    def terms(self, examples: Sequence[Text]) -> int:
        return len(examples)

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Text]) -> list[Tensor]:
        states = self.encoder.pooled([prompt] * len(examples), examples)
        return list(self.logits(states).log_softmax(dim=-1)[:, None])

    def logits(self, states: Tensor) -> Tensor:
        """From pooled `states` [texts, layers, width], in float32 under autocast too."""
        with torch.autocast(states.device.type, enabled=False):
            return linear(self._features(states), self.weight, self.bias)

    def score(self, prepared: Prepared, table: pa.Table) -> Scores:
        def answers() -> Iterator[str]:
            for start in range(0, len(table), 2048):
                rows = [(self, prepared, text) for text in self.encode(table.slice(start, 2048))]
                yield from (answer["label"] for answer in self.encoder.answer(rows))

        return score_labels(table["label"].to_pylist(), answers(), self.labels)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        values = {"labels": self.labels, "max_tokens": self.max_tokens}
        return values, {"weight": self.weight, "bias": self.bias, "layer_weights": self.layer_weights}

    def _fit(self, features: Tensor, truth: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The labels' words, if they have any, are the last rows."""
        classes = len(self.labels)
        if classes > FEW_LABELS:  # A softmax over n labels has a slope of 1/n, so this C is the same penalty.
            return fit_logistic(features, truth, counts, classes, classes / PENALTY)
        words = features[len(features) - len(self.label_rows) :]
        axes = LABEL_AXES_LENGTH * normalize(words - words.mean(dim=0), dim=1)
        weight, bias = fit_ridge(features, truth, counts, classes, PENALTY, axes)
        sharpness = 1 + 3.5 * math.log(classes)  # Turns ridge scores into logits that are about calibrated.
        return sharpness * weight, sharpness * bias

    def _states(self, prompt: Prompt, texts: Sequence[Text]) -> Tensor:
        prepared = [self.encoder.prepare(prompt)] * len(texts)
        batches = self.encoder.batches(prepared, texts)
        states = [self.encoder.pooled(prepared[: len(batch)], [texts[row] for row in batch]) for batch in batches]
        return torch.cat(states)[torch.tensor([row for batch in batches for row in batch]).argsort()]

    def _features(self, states: Tensor) -> Tensor:
        """A single text has no use for the second half of the states, which a pair in its batch brings."""
        layers = len(self.layer_weights)
        return (states[:, -layers:, : self.weight.shape[1] // layers] * self.layer_weights).flatten(1)


def blank_head(labels: int, layers: int, width: int) -> dict[str, Tensor]:
    """The tensors of an unfitted head that reads this many of the last layers, and the very last twice as much."""
    shares = torch.tensor([1.0] * (layers - 1) + [2.0])[:, None]
    return {
        "weight": torch.zeros(labels, layers * width),
        "bias": torch.zeros(labels),
        "layer_weights": shares / shares.norm(),
    }


def label_text(label: str) -> str:
    """`lost_card` and `LostCard` as a person would write them."""
    return re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label).strip()


def _second(encoding: Encoding) -> int:
    """A second text with no tokens is left with the closing one."""
    owners = encoding.sequence_ids
    return owners.index(1) if 1 in owners else len(owners) - 1


def crop(text: Text) -> Text:
    """Keeps the special token at each end. A pair's label may rest on any part of it, so it stays whole."""
    if text.second or len(text.ids) <= CROP_TOKENS:
        return text
    start = int(torch.randint(1, len(text.ids) - CROP_TOKENS + 2, ()))
    ids = [text.ids[0], *text.ids[start : start + CROP_TOKENS - 2], text.ids[-1]]
    return text._replace(ids=ids, types=text.types[:CROP_TOKENS])
