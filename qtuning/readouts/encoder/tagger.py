"""Several labels a row on an encoder: a sigmoid for each label, over the scores of a ridge regression."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from qtuning.heads.linear import TrainingSet
from qtuning.heads.ridge import Ridge, fit_ridge, self_trained
from qtuning.metrics.answers import confidence, labels_answer
from qtuning.metrics.scores import score_label_lists
from qtuning.models.backbone import Prepared
from qtuning.models.tokens.text import Text
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.encoder.learner import EncoderLearner
from qtuning.readouts.encoder.objective import crop
from qtuning.readouts.encoder.readout import EncoderReadout
from qtuning.readouts.protocols import Sample, Suspect
from qtuning.readouts.tables import answer_table
from qtuning.records import Answer, Scores

MAX_EXAMPLES = 4096
"""The ridge regression's cost is cubic in its examples, so it takes only the first ones."""
SUSPECT_MARGIN = 0.6
"""A label is suspect if its held-out probability is this far on the wrong side of one half, where 1 is all the way."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Tagger(EncoderReadout):
    threshold: float = 0.5

    def label_indices(self, table: pa.Table) -> list[list[int]]:
        indices = {label: index for index, label in enumerate(self.labels)}
        lists = table["labels"].to_pylist() if "labels" in table.column_names else [[]] * len(table)
        return [[indices[label] for label in own if label in indices] for own in lists]

    def targets(self, examples: Sequence[Text]) -> Tensor:
        targets = torch.zeros(len(examples), len(self.labels))
        for row, text in zip(targets, examples, strict=True):
            row[text.label] = 1
        return targets

    def criterion(self, logits: Tensor, examples: Sequence[Text]) -> Tensor:
        return binary_cross_entropy_with_logits(logits, self.targets(examples).to(logits.device), reduction="sum")

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Text]) -> list[Tensor]:
        """Each label is a position, with the choices yes and no."""
        logits = self.logits(self.forward(prompt, examples))
        return list(logsigmoid(torch.stack([logits, -logits], dim=-1)))

    def answers(self, texts: Sequence[Text], pieces: Sequence[Sequence[Tensor]]) -> list[Answer]:
        logits, flags = self.judge(texts, pieces)
        rows = zip(logits.sigmoid().tolist(), flags, strict=True)
        return [labels_answer(self.labels, *row, self.threshold, self.min_confidence) for row in rows]

    def score(self, prepared: Prepared, table: pa.Table) -> Scores:
        answers = answer_table(self.encoder, self, prepared, table)
        given, flags, confidences = zip(
            *((one["labels"], one["unsure"], confidence(one)) for one in answers), strict=True
        )
        return score_label_lists(table["labels"].to_pylist(), given, flags, self.labels, confidences=confidences)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        values, tensors = super().state()
        return values | {"threshold": self.threshold}, tensors


class TaggerLearner(EncoderLearner):
    load = staticmethod(Tagger.load)

    def extract(self, prompt: Prompt, sample: Sample) -> tuple[Tagger, TrainingSet]:
        readout, data = super().extract(prompt, sample)
        return readout, data[:MAX_EXAMPLES]

    def cross_validate(self, data: TrainingSet) -> Ridge:
        return fit_ridge(data)

    def fit(self, prompt: Prompt, sample: Sample) -> Tagger:
        readout, data = self.extract(prompt, sample)
        ridge = fit_ridge(data)
        return replace(readout, head=ridge.head().to(self.encoder.device), threshold=ridge.threshold)

    def calibrate(self, prompt: Prompt, sample: Sample, validation: Sequence[Text]) -> Tagger:
        readout, (_, data) = self.fit(prompt, sample), super().extract(prompt, sample)
        held_out = self.validation_features(readout, prompt, validation)
        if pool := self.pool[: max(0, MAX_EXAMPLES - len(data))]:
            features = readout.embed(self.encoder.prepare(prompt), [crop(text) for text in pool]).cpu()
            ridge = fit_ridge(data)
            heads = [self_trained(ridge, data, features), ridge.head()]
            if len(held_out):
                heads.sort(key=lambda head: float(readout.criterion(head(held_out), validation)))
            readout = replace(readout, head=heads[0].to(self.encoder.device))
        labels = [text.label for text in sample.examples]
        return replace(readout, off_topic=self.off_topic(readout, prompt, sample.examples, data, labels, held_out))

    def suspects(self, prompt: Prompt, sample: Sample) -> Iterator[Suspect]:
        """A label that no other group has cannot be judged, and is left as it is."""
        _, data = self.extract(prompt, sample)
        probabilities = fit_ridge(data).held_out_logits(data.features, data.groups).sigmoid()
        in_group = torch.zeros_like(data.targets).index_add_(0, data.groups, data.targets)[data.groups]
        margins = torch.where(data.targets.sum(dim=0) > in_group, 2 * (probabilities - data.targets).abs() - 1, 0)
        for place in (margins > SUSPECT_MARGIN).any(dim=1).nonzero().flatten().tolist():
            predicted = (data.targets[place].bool() ^ (margins[place] > 0)).nonzero().flatten().tolist()
            yield Suspect(place, [self.labels[index] for index in predicted], float(margins[place].max()))
