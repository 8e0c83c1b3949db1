"""The head of a task with several labels a row: each label has a probability of its own."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from qtuning.learning.metrics import labels_answer, score_label_lists
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Prepared
from qtuning.models.encoder import Encoder, Text
from qtuning.readouts.head.head import Head
from qtuning.readouts.head.tag_ridge import marks
from qtuning.readouts.readout import answer_table
from qtuning.records import Answer, Scores


class Tagger(Head):
    def __init__(self, encoder: Encoder, *, threshold: float = 0.5, **more: Any) -> None:
        super().__init__(encoder, **more)
        self.threshold = threshold

    def truths(self, table: pa.Table) -> list[Any]:
        lists = table["labels"].to_pylist() if "labels" in table.column_names else [[]] * len(table)
        return [[self.numbers[label] for label in own if label in self.numbers] for own in lists]

    def answers(self, states: Tensor) -> list[Answer]:
        rows = zip(self.logits(states).sigmoid().tolist(), self.unsure(states), strict=True)
        return [labels_answer(self.labels, shares, unsure, self.threshold) for shares, unsure in rows]

    def loss(self, prompt: Prompt, examples: Sequence[Text], *, training: bool) -> Tensor:
        logits = self._logits_for(prompt, examples, training)
        truth = marks([text.label for text in examples], len(self.labels)).to(logits.device)
        return binary_cross_entropy_with_logits(logits, truth, reduction="sum")

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Text]) -> list[Tensor]:
        """Each label is a position, with the choices yes and no."""
        logits = self._logits_for(prompt, examples, False)
        return list(logsigmoid(torch.stack([logits, -logits], dim=-1)))

    def score(self, prepared: Prepared, table: pa.Table) -> Scores:
        found = [(one["labels"], one["unsure"]) for one in answer_table(self.encoder, self, prepared, table)]
        given, flags = zip(*found, strict=True)
        return score_label_lists(table["labels"].to_pylist(), given, flags, self.labels)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        values, tensors = super().state()
        return values | {"threshold": self.threshold}, tensors
