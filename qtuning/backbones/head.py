"""An encoder's readout: a linear head on the pooled states of its last layer, or of all layers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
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

INPUT_DROPOUT = 0.1
INVERSE_PENALTY = 20.0
"""The C of logistic regression."""


class Text(NamedTuple):
    ids: list[int]
    types: list[int]
    label: int | None


class Head:
    warnings: tuple[str, ...] = ()

    def __init__(
        self,
        encoder: Encoder,
        tokenizer: CuttingTokenizer,
        *,
        labels: Sequence[str],
        max_tokens: int,
        all_layers: bool,
        weight: Tensor,
        bias: Tensor,
    ) -> None:
        self.encoder = encoder
        self.tokenizer = tokenizer
        self.labels = tuple(labels)
        self.max_tokens = max_tokens
        self.all_layers = all_layers
        self.weight = weight.to(encoder.device).requires_grad_()
        self.bias = bias.to(encoder.device).requires_grad_()

    def recipe(self, rows: int, batch_size: int) -> Recipe:
        steps = min(400, max(24, math.ceil(3 * rows / batch_size)))
        return Recipe(
            steps, rate=0.1, prefix_rate=0.03, mlp_rate=1e-3, aggregation_rate=0.01, gate_rate=0.05, depth_rate=0.03
        )

    def encode(self, table: pa.Table) -> list[Text]:
        numbers = {label: number for number, label in enumerate(self.labels)}
        labels = table["label"].to_pylist() if "label" in table.column_names else [None] * len(table)
        pairs = zip(self.tokenizer.encode(table), labels, strict=True)
        return [Text(encoding.ids, encoding.type_ids, numbers.get(label)) for encoding, label in pairs]

    def vary(self, examples: Sequence[Text]) -> Sequence[Text]:
        return examples

    def parameters(self) -> list[Tensor]:
        return [self.weight, self.bias]

    @torch.no_grad()
    def calibrate(self, prompt: Prompt, examples: Sequence[Text]) -> None:
        prepared = [self.encoder.prepare(prompt)] * len(examples)
        batches = [[examples[row] for row in batch] for batch in self.encoder.batches(prepared, examples)]
        features = [self._features(self.encoder.pooled(prepared[: len(batch)], batch)).cpu() for batch in batches]
        truth = torch.tensor([text.label for batch in batches for text in batch])
        weight, bias = fit_logistic(torch.cat(features), truth, len(self.labels), INVERSE_PENALTY)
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
        values = {"labels": self.labels, "max_tokens": self.max_tokens, "all_layers": self.all_layers}
        return values, {"weight": self.weight, "bias": self.bias}

    def _features(self, states: Tensor) -> Tensor:
        return states.flatten(1) if self.all_layers else states[:, -1]


def fit_logistic(features: Tensor, truth: Tensor, classes: int, inverse_penalty: float) -> tuple[Tensor, Tensor]:
    """Minimises the summed cross-entropy + |weight|^2 / (2 C) by L-BFGS. Returns the weight and the bias."""
    mean = features.mean(dim=0)
    centred = features - mean  # The same optimum, reached in far fewer iterations.
    weight = torch.zeros(classes, features.shape[1], requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=100, history_size=10, tolerance_grad=1e-5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        penalty = weight.square().sum() / (2 * inverse_penalty * len(truth))
        loss = cross_entropy(linear(centred, weight, bias), truth) + penalty
        loss.backward()
        return loss

    if features.isfinite().all():
        optimiser.step(objective)
    return weight.detach(), (bias - weight @ mean).detach()
