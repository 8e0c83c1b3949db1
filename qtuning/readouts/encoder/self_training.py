"""One label a row on an encoder, with labels that have only a name, and with a pool of unlabelled texts."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from qtuning.heads.calibration import Calibration, default_logit_scale
from qtuning.heads.discriminant import fit_discriminant
from qtuning.heads.linear import TrainingSet
from qtuning.heads.self_training import fit_names, self_train, with_names_shifted
from qtuning.models.tokens.pieces import piece_sizes
from qtuning.models.tokens.text import Text
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.encoder.classifier import Classifier, ClassifierLearner
from qtuning.readouts.encoder.objective import crop
from qtuning.readouts.protocols import Sample
from qtuning.tasks.label_names import label_texts

NAMES_SCALE = 0.6
"""With no labelled row to calibrate on, the logits get this share of the discriminant's usual scale."""


class SelfTrainingLearner(ClassifierLearner):
    """Without names and a pool, it fits the same heads as its parent."""

    rowless: Tensor = torch.tensor([False])
    """[labels]: whether a label's only training row is its own name."""

    def use_extras(self, names: pa.Table | None, rowless: Collection[str], pool: pa.Table | None) -> None:
        super().use_extras(names, rowless, pool)
        self.rowless = torch.tensor([label in rowless for label in self.labels])
        if names is not None:
            self.label_words = self.encode(pa.table({"text": label_texts(self.labels, names)}))
        if self.rowless.any():  # Nothing says that such a label is rare.
            self.label_rows = torch.where(
                self.rowless, self.label_rows.sum() / max(1, int((~self.rowless).sum())), self.label_rows
            )
        if self.rowless.all():
            lengths = pc.utf8_length(pool["text"]).to_numpy() if self.pool and pool else [self.unfitted.max_tokens * 4]
            self.unfitted = replace(self.unfitted, pieces=piece_sizes(lengths))

    def calibrate(self, prompt: Prompt, sample: Sample, validation: Sequence[Text]) -> Classifier:
        if not (self.pool or self.rowless.any()):
            return super().calibrate(prompt, sample, validation)
        readout, plain = self.extract(prompt, sample)
        readout, plain, pool = self._with_pool(readout, prompt, plain)
        data = with_names_shifted(plain, self.rowless, pool)
        first = fit_names(data, len(readout.layer_weights)) if self.rowless.all() else fit_discriminant(data)
        head, taught = self_train(first, data, pool)

        # Probabilities are never fitted to the pool's labels, which are the head's own guesses.
        held_out = self.validation_features(readout, prompt, validation)
        if len(held_out):
            targets = readout.targets(validation)
            head = max((head, first), key=lambda one: int((one(held_out).argmax(dim=1) == targets).sum()))
            calibration = self._calibration(head(held_out), targets)
        elif self.rowless.all():
            calibration = Calibration(NAMES_SCALE * default_logit_scale(len(self.labels)))
        else:
            calibration = self._cross_validated_calibration(sample)
        readout = replace(readout, head=self._calibrated(head, calibration))
        if self.rowless.all() and not self.pool:
            return readout
        # The pool may hold texts that fit no label, so it shows what is on topic only for the labels without rows.
        known = taught[(torch.arange(len(taught)) < len(data)) | self.rowless[taught.targets]]
        known = replace(known, label_words=plain.label_words)  # Shifted names would not show how short texts differ.
        texts, labels = self.pool if self.rowless.all() else sample.examples, known.targets[:, None].tolist()
        return replace(readout, off_topic=self.off_topic(readout, prompt, texts, known, labels, held_out))

    def _with_pool(
        self, readout: Classifier, prompt: Prompt, data: TrainingSet
    ) -> tuple[Classifier, TrainingSet, Tensor]:
        """The pool's features. Where there are no rows, each layer is standardised by its variance over the pool."""
        if not self.pool:
            return readout, data, data.features[:0]
        states = readout.states(self.encoder.prepare(prompt), [crop(text) for text in self.pool])
        if self.rowless.all() and len(states) > len(data):
            spread = states.var(dim=0, correction=0).sum(dim=1, keepdim=True).sqrt().clamp(min=0.01)
            weights = self.unfitted.layer_weights / spread
            factors = (weights / readout.layer_weights).repeat_interleave(states.shape[2]).cpu()
            readout = replace(readout, layer_weights=weights)
            data = replace(data, features=data.features * factors, label_words=data.label_words * factors)
        return readout, data, readout.features(states).cpu()
