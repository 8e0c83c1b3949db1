"""What the learners on an encoder share: extracting the features that a head is fitted to."""

import math
import re
import sys
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.heads.linear import CrossValidated, TrainingSet
from qtuning.heads.off_topic import OffTopic, fit_off_topic
from qtuning.models.backbone import no_prompt
from qtuning.models.encoder import Encoder
from qtuning.models.tokens.limits import token_limit
from qtuning.models.tokens.pieces import piece_sizes
from qtuning.models.tokens.text import Text
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.encoder.boilerplate import BOILERPLATE
from qtuning.readouts.encoder.objective import FixedHead, HeldOutHead, crop
from qtuning.readouts.encoder.readout import EncoderReadout
from qtuning.readouts.protocols import MIN_VALIDATION, Learner, Objective, Sample
from qtuning.settings.method import MethodSettings
from qtuning.tasks.label_names import label_texts
from qtuning.tasks.labels import label_counts, labels_of
from qtuning.tasks.twins import twin_keys

LAST_LAYER_WEIGHT = 3.0
"""The last layer's weight in the features, against 1 for each other. A sentence encoder was trained for that one."""
MAX_HEAD_WEIGHTS = 2**21
"""With very many labels, a head reads only as many of the last layers as keep it under this size."""
KEY_EXAMPLES = 32
EXCERPTED = 32
"""The off-topic detector reads excerpts of at most this many texts."""
WORDY_SHARE = 0.8
"""The labels' names are read as texts if at least this share of them are words and not codes."""
POOL_PER_LABEL, POOL_BOUNDS = 50, (1000, 4000)
"""A pool is sampled down to this many distinct texts for each label, within these bounds."""


class EncoderLearner(Learner):
    pool: Sequence[Text] = ()

    def __init__(self, encoder: Encoder, train: pa.Table, settings: MethodSettings) -> None:
        self.encoder, self.settings, self.labels = encoder, settings, tuple(labels_of(train))
        self.label_rows = torch.tensor([*label_counts(train).values()])
        count, paired = len(self.labels), "text_pair" in train.column_names
        width = 2 * encoder.width if paired else encoder.width
        layers = max(1, min(encoder.layers, MAX_HEAD_WEIGHTS // (count * width))) if settings.readout.all_layers else 1
        shares = normalize(torch.tensor([1.0] * (layers - 1) + [LAST_LAYER_WEIGHT]), dim=0)[:, None]
        limit, text_prefix = token_limit(encoder.pin, settings), settings.encoder.text_prefix
        lengths = pc.utf8_length(train["text"]).to_numpy()
        self.unfitted: Any = self.load(
            encoder,
            {
                "labels": self.labels,
                "max_tokens": limit,
                "text_prefix": text_prefix,
                "pieces": None if paired or settings.method == "paper" else piece_sizes(lengths),
            },
            {"weight": torch.zeros(count, layers * width), "bias": torch.zeros(count), "layer_weights": shares},
        )
        words = label_words(self.labels) if settings.readout.label_words and not paired else []
        self.label_words = self.encode(pa.table({"text": words})) if words else []
        self._last: tuple[Prompt, Sample, tuple[Any, TrainingSet]] | None = None

    @abstractmethod
    def cross_validate(self, data: TrainingSet) -> CrossValidated:
        """The head that training holds each example against."""

    @abstractmethod
    def fit(self, prompt: Prompt, sample: Sample) -> EncoderReadout: ...

    def encode(self, table: pa.Table) -> list[Text]:
        """A training row is split only where it is over the token limit."""
        whole = replace(self.unfitted, pieces=self.unfitted.pieces and (sys.maxsize, sys.maxsize))
        return whole.encode(table)

    def use_extras(self, names: pa.Table | None, rowless: Collection[str], pool: pa.Table | None) -> None:
        if pool is not None and len(pool):  # The keys are hashes, so the first ones are a random sample.
            rows = np.unique(twin_keys(pool), return_index=True)[1]
            pool = pool.take(rows[: np.clip(POOL_PER_LABEL * len(self.labels), *POOL_BOUNDS)])
            self.pool = [text._replace(further=()) for text in self.encode(pool)]

    def objective(self, prompt: Prompt, sample: Sample) -> Objective:
        if not self.settings.readout.leave_one_out:
            return FixedHead(self.fit(prompt, sample))
        readout, data = self.extract(prompt, sample)
        return HeldOutHead(readout, sample, data, self.cross_validate)

    def key(self, sample: Sample) -> Tensor:
        """The bare model's mean embedding of some texts, and then that of the labels' names, or the same again."""
        bare, means = self.encoder.prepare(no_prompt(self.encoder)), []
        for texts in filter(None, (sample.examples, self.label_words)):
            states = self.unfitted.states(bare, [crop(text) for text in texts[:KEY_EXAMPLES]])
            means.append(states[:, -1, : self.encoder.width].mean(dim=0))
        return normalize(torch.stack([means[0], means[-1]]), dim=1).flatten().cpu() / math.sqrt(2)

    def extract(self, prompt: Prompt, sample: Sample) -> tuple[Any, TrainingSet]:
        """The sample's features under the prompt, and a readout that computes them but has no fitted head yet.

        Each layer is standardised by its variance over the sample, so that one penalty suits all layers and models.
        The last result is kept, because early stopping, the objective and calibration ask for the same one.
        """
        if self._last and self._last[1] is sample and self._last[0].equals(prompt):
            return self._last[2]
        states = self.unfitted.states(self.encoder.prepare(prompt), [*sample.examples, *self.label_words])
        spread = states.var(dim=0, correction=0).sum(dim=1, keepdim=True).sqrt().clamp(min=0.01)
        readout = replace(self.unfitted, layer_weights=self.unfitted.layer_weights / spread)
        features, words = readout.features(states).cpu().split([len(sample), len(self.label_words)])
        groups = torch.tensor(sample.group_numbers())
        data = TrainingSet(features, readout.targets(sample.examples), torch.tensor(sample.weights), groups, words)
        self._last = prompt, sample, (readout, data)
        return readout, data

    def validation_features(self, readout: EncoderReadout, prompt: Prompt, validation: Sequence[Text]) -> Tensor:
        """The validation examples' features, on the CPU. There are none unless there are enough to calibrate on."""
        if len(validation) < MIN_VALIDATION:
            return torch.empty(0, readout.head.weight.shape[1])
        return readout.embed(self.encoder.prepare(prompt), validation).cpu()

    def off_topic(
        self,
        readout: EncoderReadout,
        prompt: Prompt,
        texts: Sequence[Text],
        data: TrainingSet,
        labels: Sequence[Sequence[int]],
        held_out: Tensor,
    ) -> OffTopic:
        """Excerpts of `texts`, which are on topic, and the labels' names show how very short texts differ from rows."""
        short, boilerplate = [data.label_words] if len(data.label_words) else [], []
        if readout.pieces:
            excerpts = zip(*(text.excerpts() for text in texts[:: math.ceil(len(texts) / EXCERPTED)]), strict=True)
            prepared = self.encoder.prepare(prompt)
            short += [readout.embed(prepared, kind).cpu() for kind in excerpts]
            boilerplate = [readout.embed(prepared, readout.tokenizer.texts([kind])).cpu() for kind in BOILERPLATE]
        layers, keep = len(readout.layer_weights), self.settings.unsure.keep
        return fit_off_topic(
            data.features, labels, data.groups, held_out, layers=layers, keep=keep, short=short, boilerplate=boilerplate
        ).to(self.encoder.device)


def label_words(labels: Sequence[str]) -> list[str]:
    """`lost_card` and `LostCard` as a person would write them. There are none where the labels are codes."""
    texts = label_texts(labels, None)
    wordy = sum(bool(re.search(r"[^\W\d]{2}|[^\W\x00-\x7f]", text)) for text in texts) >= WORDY_SHARE * len(texts)
    return texts if wordy and len({re.sub(r"[\W\d]", "", text) for text in texts}) > 1 else []
