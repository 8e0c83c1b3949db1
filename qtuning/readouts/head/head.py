"""An encoder's readout as it is stored and answers: a linear head on the pooled states of the last layers."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
from tokenizers import Encoding
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from qtuning.learning.metrics import label_answer
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Prepared, Readout
from qtuning.models.encoder import Encoder, Text
from qtuning.models.tokens.tokenizer import load_tokenizer
from qtuning.readouts.head.features import features_of, pooled_states
from qtuning.readouts.readout import score_labelled
from qtuning.records import Answer, Scores


class Head(Readout):
    def __init__(self, encoder: Encoder, *, labels: Sequence[str], max_tokens: int, **tensors: Tensor) -> None:
        """`tensors` are `weight`, `bias`, and `layer_weights` [layers read, 1]."""
        self.encoder = encoder
        self.tokenizer = load_tokenizer(encoder.pin, max_tokens)
        self.labels = tuple(labels)
        self.max_tokens = max_tokens
        self.weight, self.bias, self.layer_weights = (
            tensors[name].to(encoder.device) for name in ("weight", "bias", "layer_weights")
        )

    def encode(self, table: pa.Table) -> list[Text]:
        numbers = {label: number for number, label in enumerate(self.labels)}
        labels: list[Any] = table["label"].to_pylist() if "label" in table.column_names else [None] * len(table)
        rows, paired = zip(self.tokenizer.encode(table), labels, strict=True), "text_pair" in table.column_names
        return [
            Text(encoding.ids, encoding.type_ids, numbers.get(label), _second(encoding) if paired else 0)
            for encoding, label in rows
        ]

    def features(self, states: Tensor) -> Tensor:
        return features_of(states, self.layer_weights, self.weight.shape[1])

    def logits(self, states: Tensor) -> Tensor:
        """From pooled `states` [texts, layers, width], in float32 under autocast too."""
        with torch.autocast(states.device.type, enabled=False):
            return linear(self.features(states), self.weight, self.bias)

    def answers(self, states: Tensor) -> list[Answer]:
        return [label_answer(self.labels, shares) for shares in self.logits(states).softmax(dim=-1).tolist()]

    def loss(self, prompt: Prompt, examples: Sequence[Text], *, training: bool) -> Tensor:
        logits = self._logits_for(prompt, examples, training)
        truth = torch.tensor([text.label for text in examples], device=logits.device)
        return cross_entropy(logits, truth, reduction="sum")

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Text]) -> list[Tensor]:
        return list(self._logits_for(prompt, examples, False).log_softmax(dim=-1)[:, None])

    def embed(self, prepared: Prepared, examples: Sequence[Text]) -> Tensor:
        return self.features(pooled_states(self.encoder, prepared, examples))

    def score(self, prepared: Prepared, table: pa.Table) -> Scores:
        return score_labelled(self.encoder, self, prepared, table)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        values = {"labels": self.labels, "max_tokens": self.max_tokens}
        return values, {"weight": self.weight, "bias": self.bias, "layer_weights": self.layer_weights}

    def _logits_for(self, prompt: Prompt, examples: Sequence[Text], training: bool) -> Tensor:
        return self.logits(self.encoder.pooled([prompt] * len(examples), examples))


def _second(encoding: Encoding) -> int:
    """A second text with no tokens is left with the closing one."""
    owners = encoding.sequence_ids
    return owners.index(1) if 1 in owners else len(owners) - 1
