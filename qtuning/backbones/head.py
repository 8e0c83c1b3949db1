"""An encoder's readout: a linear head on the pooled states of its last layer, or of all layers."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from qtuning.backbones.tokenizing import CuttingTokenizer
from qtuning.learning.metrics import score_labels
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Prepared, Recipe
from qtuning.records import Scores

if TYPE_CHECKING:
    from qtuning.backbones.encoder import Encoder

RECIPE = Recipe(
    steps=16,
    rate=0.1,
    prefix_rate=0.03,
    mlp_rate=1e-3,
    aggregation_rate=0.01,
    gate_rate=0.05,
    depth_rate=0.03,
    new_gate=-2.0,
    old_gate=-5.0,
)
INPUT_DROPOUT = 0.1
INVERSE_PENALTY = 30.0
"""The C of logistic regression, on features of length 1."""
LABEL_WORDS_WEIGHT = 3.0
"""How many training rows a label's own words count as."""
CROP_TOKENS = 72
"""A step sees a random stretch of a longer single text: cheaper, and a new row each time."""


class Text(NamedTuple):
    ids: list[int]
    types: list[int]
    label: int | None
    paired: bool = False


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

    def add_label_words(self) -> None:
        """Makes each label a training row of its own, unless the labels are codes."""
        texts = [label_text(label) for label in self.labels]
        wordy = all(re.search(r"[^\W\d]{2}|[^\W\x00-\x7f]", text) for text in texts)
        if wordy and len({re.sub(r"[\W\d]", "", text) for text in texts}) > 1:
            self.label_rows = self.encode(pa.table({"text": texts, "label": self.labels}))

    def recipe(self, rows: int, batch_size: int) -> Recipe:
        """Steps grow with the data: three passes, within bounds."""
        return replace(RECIPE, steps=min(400, max(RECIPE.steps, math.ceil(3 * rows / batch_size))))

    def encode(self, table: pa.Table) -> list[Text]:
        numbers = {label: number for number, label in enumerate(self.labels)}
        labels: list[Any] = table["label"].to_pylist() if "label" in table.column_names else [None] * len(table)
        rows, paired = zip(self.tokenizer.encode(table), labels, strict=True), "text_pair" in table.column_names
        return [Text(encoding.ids, encoding.type_ids, numbers.get(label), paired) for encoding, label in rows]

    def vary(self, examples: Sequence[Text]) -> Sequence[Text]:
        """Long texts are cropped, and one label's words join the batch."""
        words = [self.label_rows[int(torch.randint(len(self.labels), ()))]] if self.label_rows else []
        return [*map(crop, examples), *words]

    def parameters(self) -> list[Tensor]:
        return [self.weight, self.bias]

    @torch.no_grad()
    def calibrate(self, prompt: Prompt, examples: Sequence[Text]) -> None:
        texts = [*examples, *self.label_rows]
        prepared = [self.encoder.prepare(prompt)] * len(texts)
        features = torch.empty(len(texts), self.weight.shape[1])
        for batch in self.encoder.batches(prepared, texts):
            states = self.encoder.pooled(prepared[: len(batch)], [texts[row] for row in batch])
            features[batch] = self._features(states).cpu()
        truth = torch.tensor([text.label for text in texts])
        counts = torch.tensor([1.0] * len(examples) + [LABEL_WORDS_WEIGHT] * len(self.label_rows))
        weight, bias = fit_logistic(features, truth, counts, len(self.labels), INVERSE_PENALTY)
        self.weight.copy_(weight)
        self.bias.copy_(bias)

    def loss(self, prompt: Prompt, examples: Sequence[Text], *, training: bool) -> Tensor:
        states = self.encoder.pooled([prompt] * len(examples), examples, INPUT_DROPOUT if training else 0.0)
        truth = torch.tensor([text.label for text in examples], device=states.device)
        return cross_entropy(self.logits(states), truth, reduction="sum")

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

    def _features(self, states: Tensor) -> Tensor:
        return (states[:, -len(self.layer_weights) :] * self.layer_weights).flatten(1)


def blank_head(labels: int, layers: int, width: int) -> dict[str, Tensor]:
    """The tensors of an unfitted head that reads this many of the last layers, and weighs the nth by n."""
    slope = torch.arange(1.0, layers + 1)[:, None]
    return {
        "weight": torch.zeros(labels, layers * width),
        "bias": torch.zeros(labels),
        "layer_weights": slope / slope.norm(),
    }


def label_text(label: str) -> str:
    """`lost_card` and `LostCard` as a person would write them."""
    return re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label).strip()


def crop(text: Text) -> Text:
    """Keeps the special token at each end. A pair's label may rest on any part of it, so it stays whole."""
    if text.paired or len(text.ids) <= CROP_TOKENS:
        return text
    start = int(torch.randint(1, len(text.ids) - CROP_TOKENS + 2, ()))
    ids = [text.ids[0], *text.ids[start : start + CROP_TOKENS - 2], text.ids[-1]]
    return text._replace(ids=ids, types=text.types[:CROP_TOKENS])


def fit_logistic(
    features: Tensor, truth: Tensor, counts: Tensor, classes: int, inverse_penalty: float
) -> tuple[Tensor, Tensor]:
    """Minimises sum(counts * cross-entropy) + |weight|^2 / (2 C) by L-BFGS. Returns the weight and the bias."""
    mean = features.mean(dim=0)
    centred = features - mean  # The same optimum, reached in far fewer iterations.
    weight = torch.zeros(classes, features.shape[1], requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=100, history_size=10, tolerance_grad=1e-5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        errors = cross_entropy(linear(centred, weight, bias), truth, reduction="none")
        loss = (errors @ counts + weight.square().sum() / (2 * inverse_penalty)) / counts.sum()
        loss.backward()
        return loss

    if features.isfinite().all():
        optimiser.step(objective)
    return weight.detach(), (bias - weight @ mean).detach()
