"""An encoder's readout as it is stored and answers: a linear head on the pooled states of the last layers."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from qtuning.learning.metrics import Verdict, label_answer, score_labels
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Prepared, Readout
from qtuning.models.encoder import Encoder, Text
from qtuning.models.tokens.tokenizer import load_tokenizer, second_start
from qtuning.readouts.head.features import features_of, pooled_states
from qtuning.readouts.readout import encoded_chunks
from qtuning.readouts.topics import Topics
from qtuning.records import Answer, Scores


class Head(Readout):
    def __init__(
        self, encoder: Encoder, *, labels: Sequence[str], max_tokens: int, text_prefix: str = "", **tensors: Tensor
    ) -> None:
        """`tensors` are `weight`, `bias`, `layer_weights` [layers read, 1], and those of its `Topics` if it has any."""
        self.encoder = encoder
        self.tokenizer = load_tokenizer(encoder.pin, max_tokens, text_prefix)
        self.text_prefix = text_prefix
        self.labels = tuple(labels)
        self.numbers = {label: number for number, label in enumerate(labels)}
        self.max_tokens = max_tokens
        self.weight, self.bias, self.layer_weights = (
            tensors[name].to(encoder.device) for name in ("weight", "bias", "layer_weights")
        )
        self.topics = Topics.from_tensors(tensors, encoder.device)

    def encode(self, table: pa.Table) -> list[Text]:
        rows, paired = (
            zip(self.tokenizer.encode(table), self.truths(table), strict=True),
            "text_pair" in table.column_names,
        )
        return [
            Text(encoding.ids, encoding.type_ids, truth, second_start(encoding) if paired else 0)
            for encoding, truth in rows
        ]

    def tokens(self, example: Text) -> int:
        return len(example.ids)

    def truths(self, table: pa.Table) -> list[Any]:
        return (
            list(map(self.numbers.get, table["label"].to_pylist()))
            if "label" in table.column_names
            else [None] * len(table)
        )

    def features(self, states: Tensor) -> Tensor:
        return features_of(states, self.layer_weights, self.weight.shape[1])

    def logits(self, states: Tensor) -> Tensor:
        """From pooled `states` [texts, layers, width], in float32 under autocast too."""
        with torch.autocast(states.device.type, enabled=False):
            return linear(self.features(states), self.weight, self.bias)

    def unsure(self, states: Tensor) -> Sequence[bool | None]:
        return self.topics.unsure(self.features(states)) if self.topics else [None] * len(states)

    def answers(self, states: Tensor) -> list[Answer]:
        rows = zip(self.logits(states).softmax(dim=-1).tolist(), self.unsure(states), strict=True)
        return [label_answer(self.labels, shares, unsure) for shares, unsure in rows]

    def loss(self, prompt: Prompt, examples: Sequence[Text], *, training: bool) -> Tensor:
        logits = self._logits_for(prompt, examples, training)
        truth = torch.tensor([text.label for text in examples], device=logits.device)
        return cross_entropy(logits, truth, reduction="sum")

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Text]) -> list[Tensor]:
        return list(self._logits_for(prompt, examples, False).log_softmax(dim=-1)[:, None])

    def embed(self, prepared: Prepared, examples: Sequence[Text]) -> Tensor:
        return self.features(pooled_states(self.encoder, prepared, examples, len(self.layer_weights)))

    def score(self, prepared: Prepared, table: pa.Table) -> Scores:
        """Without the answers themselves, each of which names every label."""
        verdicts: list[Verdict] = []
        for examples in encoded_chunks(self, table):
            states = pooled_states(self.encoder, prepared, examples, len(self.layer_weights))
            shares, best = self.logits(states).softmax(dim=-1).max(dim=-1)
            verdicts += map(Verdict, (self.labels[n] for n in best.tolist()), shares.tolist(), self.unsure(states))
        return score_labels(table["label"].to_pylist(), verdicts, self.labels)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        values: dict[str, Any] = {"labels": self.labels, "max_tokens": self.max_tokens}
        values |= {"text_prefix": self.text_prefix} if self.text_prefix else {}
        tensors = {"weight": self.weight, "bias": self.bias, "layer_weights": self.layer_weights}
        return values, tensors | (self.topics.tensors() if self.topics else {})

    def _logits_for(self, prompt: Prompt, examples: Sequence[Text], training: bool) -> Tensor:
        return self.logits(self.encoder.pooled([prompt] * len(examples), examples))
