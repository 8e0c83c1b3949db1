"""One label a row on an encoder: a softmax over the scores of a linear discriminant."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from qtuning.heads.calibration import Calibration, default_logit_scale, fit_logit_scale, fit_tempered_prior
from qtuning.heads.discriminant import Folds, fit_discriminant, fit_folds
from qtuning.heads.linear import LinearHead, TrainingSet
from qtuning.metrics.answers import label_answer
from qtuning.metrics.scores import Verdict, score_labels
from qtuning.models.backbone import Prepared, no_prompt
from qtuning.models.batching import read_pieces
from qtuning.models.tokens.text import Text
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.encoder.learner import EncoderLearner
from qtuning.readouts.encoder.readout import EncoderReadout
from qtuning.readouts.protocols import Sample, Suspect, is_uneven
from qtuning.readouts.tables import encoded_chunks
from qtuning.records import Answer, Scores

CALIBRATION_EXAMPLES = 2048


class Classifier(EncoderReadout):
    def label_indices(self, table: pa.Table) -> list[int | None]:
        if "label" not in table.column_names:
            return [None] * len(table)
        return list(map({label: index for index, label in enumerate(self.labels)}.get, table["label"].to_pylist()))

    def targets(self, examples: Sequence[Text]) -> Tensor:
        return torch.tensor([text.label for text in examples])

    def criterion(self, logits: Tensor, examples: Sequence[Text]) -> Tensor:
        return cross_entropy(logits, self.targets(examples).to(logits.device), reduction="sum")

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Text]) -> list[Tensor]:
        return list(self.logits(self.forward(prompt, examples)).log_softmax(dim=-1)[:, None])

    def answers(self, texts: Sequence[Text], pieces: Sequence[Sequence[Tensor]]) -> list[Answer]:
        logits, flags = self.judge(texts, pieces)
        rows = zip(logits.softmax(dim=-1).tolist(), flags, strict=True)
        return [label_answer(self.labels, probabilities, unsure, self.min_confidence) for probabilities, unsure in rows]

    @torch.no_grad()
    def score(self, prepared: Prepared, table: pa.Table) -> Scores:
        """It builds no answers, since each would hold a probability for every label."""
        verdicts = [one for examples in encoded_chunks(self, table) for one in self._verdicts(prepared, examples)]
        return score_labels(table["label"].to_pylist(), verdicts, self.labels)

    def _verdicts(self, prepared: Prepared, texts: Sequence[Text]) -> list[Verdict]:
        found: dict[int, Verdict] = {}
        for done in read_pieces(self.encoder.read_all, [prepared] * len(texts), texts):
            logits, flags = self.judge([texts[row] for row in done], [*done.values()])
            highest, best = logits.softmax(dim=-1).max(dim=-1)
            for row, index, share, unsure in zip(done, best.tolist(), highest.tolist(), flags, strict=True):
                found[row] = Verdict(self.labels[index], share, share < self.min_confidence or unsure)
        return [found[row] for row in range(len(texts))]


class ClassifierLearner(EncoderLearner):
    load = staticmethod(Classifier.load)

    def cross_validate(self, data: TrainingSet) -> Folds:
        return fit_folds(data)

    def fit(self, prompt: Prompt, sample: Sample) -> Classifier:
        readout, data = self.extract(prompt, sample)
        calibration = Calibration(default_logit_scale(len(self.labels)))
        return replace(readout, head=self._calibrated(fit_discriminant(data), calibration))

    def calibrate(self, prompt: Prompt, sample: Sample, validation: Sequence[Text]) -> Classifier:
        readout, data = self.extract(prompt, sample)
        head, held_out = fit_discriminant(data), self.validation_features(readout, prompt, validation)
        if len(held_out):
            calibration = self._calibration(head(held_out), readout.targets(validation))
        else:
            calibration = self._cross_validated_calibration(sample)
        off_topic = self.off_topic(readout, prompt, sample.examples, data, data.targets[:, None].tolist(), held_out)
        return replace(readout, head=self._calibrated(head, calibration), off_topic=off_topic)

    def suspects(self, prompt: Prompt, sample: Sample) -> Iterator[Suspect]:
        _, data = self.extract(prompt, sample)
        folds = fit_folds(data)
        probabilities = folds.held_out_logits(data.features, data.groups).softmax(dim=1)
        highest, best = probabilities.max(dim=1)
        margins = highest - probabilities.gather(1, data.targets[:, None])[:, 0]
        for place in ((margins > 0) & folds.held_out(data.groups)).nonzero().flatten().tolist():
            yield Suspect(place, self.labels[best[place]], float(margins[place]))

    def _calibrated(self, head: LinearHead, calibration: Calibration) -> LinearHead:
        head = head.scaled(calibration.scale)
        if self.settings.labels.prior == "rows":
            log_prior = (self.label_rows / self.label_rows.sum()).log()
            head = replace(head, bias=head.bias + calibration.prior_weight * log_prior)
        return head.to(self.encoder.device)

    def _calibration(self, scores: Tensor, targets: Tensor) -> Calibration:
        """Fits the temperature, and for uneven labels the prior's weight, to scores of held-out examples."""
        if self.settings.labels.prior == "rows" and is_uneven(self.label_rows.tolist()):
            return fit_tempered_prior(scores, targets, self.label_rows)
        return Calibration(fit_logit_scale(scores, targets))

    def _cross_validated_calibration(self, sample: Sample) -> Calibration:
        """Calibrates on out-of-fold scores of the bare model, since the prompt was trained on every fold."""
        _, data = self.extract(no_prompt(self.encoder), sample)
        folds = fit_folds(data)
        used = folds.held_out(data.groups).nonzero().flatten()[:CALIBRATION_EXAMPLES]
        if not len(used):
            return Calibration(default_logit_scale(len(self.labels)))
        return self._calibration(folds.scores(data.features[used], data.groups[used]), data.targets[used])
