"""Entities on an encoder: a CRF on each word's hidden states in several layers, its shape, and its neighbours'."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from qtuning.heads.crf import Crf, Sequences, fit_crf, fit_temperature, prior_from
from qtuning.metrics.scores import micro_f1
from qtuning.models.encoder import Encoder
from qtuning.models.tokens.limits import token_limit
from qtuning.models.tokens.text import Text
from qtuning.prompts.directions import Directions, Lesson
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.entities.reader import MAX_TOKENS
from qtuning.readouts.entities.readout import EntityReadout
from qtuning.readouts.entities.tagging import SHAPES
from qtuning.readouts.protocols import Learner, Objective, Sample, Suspect
from qtuning.settings.method import MethodSettings
from qtuning.tasks.kinds import prediction
from qtuning.tasks.labels import labels_of

LAYER_DEPTHS = (0, 1 / 4, 1 / 2, 3 / 4, 1)
"""The layers that the head reads, as shares of the model's depth. The last alone would blur the words together."""
SHAPE_WEIGHT = 0.3
MAX_WORDS = 50_000
"""The head is fitted to the first examples of the sample that have this many words."""
FOLDS, CALIBRATION_WORDS = 3, 200
"""The temperature is fitted on only as many folds as have this many words."""
SUBWORD_SHARE, SUBWORD_ROWS = 0.02, 2000
"""Tokens are tagged, and not words, if over this share of the entities in the first rows begin or end inside a word."""


class Extracted(NamedTuple):
    """A sample's words under one prompt."""

    data: Sequences
    owners: list[int]
    """For each sequence, the index of its example."""
    mean: Tensor
    scale: Tensor
    """A word's features are `(features - mean) * scale`."""


class EntityLearner(Learner):
    load = staticmethod(EntityReadout)
    prompt_is_optional = True

    def __init__(self, encoder: Encoder, train: pa.Table, settings: MethodSettings) -> None:
        self.encoder, self.labels = encoder, tuple(labels_of(train))
        self._fitted: dict[tuple[Prompt, Sample], tuple[Extracted, Crf]] = {}
        self.values = {
            "labels": self.labels,
            "max_tokens": MAX_TOKENS,
            "window": token_limit(encoder.pin, settings),
            "text_prefix": settings.encoder.text_prefix,
            "layers": sorted({max(1, round(depth * encoder.layers)) - 1 for depth in LAYER_DEPTHS}),
            "subwords": False,
        }
        self.values["subwords"] = _cuts_words(self._unfitted().encode(train.slice(0, SUBWORD_ROWS)))
        self.unfitted = self._unfitted()
        self.build_on(Directions.of(None))

    def build_on(self, earlier: Directions) -> None:
        width = len(self.unfitted.values["layers"]) * self.encoder.width + SHAPES
        self.prior = prior_from(earlier.vectors, [earlier.weights_of(label) for label in self.labels], width)

    def lesson(self, prompt: Prompt, sample: Sample) -> Lesson:
        crf = self._fit(prompt, sample)[1]
        return Lesson(crf.directions(), dict(zip(self.labels, crf.label_weights(), strict=True)))

    def encode(self, table: pa.Table) -> list[Text]:
        return self.unfitted.encode(table)

    def fit(self, prompt: Prompt, sample: Sample) -> EntityReadout:
        return self._readout(*self._fit(prompt, sample))

    def calibrate(self, prompt: Prompt, sample: Sample, validation: Sequence[Text]) -> EntityReadout:
        """Training with a margin makes the head overconfident, so a temperature is fitted by cross-validation."""
        words, crf = self._fit(prompt, sample)
        needed = math.ceil(FOLDS * CALIBRATION_WORDS / max(1, len(words.data.tags)))
        folds = [(head, words.data.take(held_out)) for head, held_out in islice(self._folds(words, sample), needed)]
        return self._readout(words, crf.scaled(1 / fit_temperature(folds)))

    def objective(self, prompt: Prompt, sample: Sample) -> Objective:
        words = self._extract(prompt, sample)
        heads: dict[int, EntityReadout] = {}
        for head, held_out in self._folds(words, sample):
            readout = self._readout(words, head)
            heads |= {sample.groups[owner]: readout for owner, held in zip(words.owners, held_out, strict=True) if held}
        return HeldOutCrf(heads, self.fit(prompt, sample))

    def key(self, sample: Sample) -> Tensor:
        """All zeros, which is no key: what tells a task's labels apart says nothing of its words' tags."""
        return torch.zeros(2 * self.encoder.width)

    def suspects(self, prompt: Prompt, sample: Sample) -> Iterator[Suspect]:
        """The margin is the probability of the likeliest entity that the row lacks, or else half of the error."""
        words, prepared = self._extract(prompt, sample), self.encoder.prepare(prompt)
        for head, held_out in self._folds(words, sample):
            readout = self._readout(words, head.scaled(1 / fit_temperature([])))
            places = sorted({owner for owner, held in zip(words.owners, held_out, strict=True) if held})
            answers = self.encoder.answer([(readout, prepared, sample.examples[place]) for place in places])
            for place, answer in zip(places, answers, strict=True):
                truth, predicted = sample.examples[place].label.entities, prediction(answer)
                pairs = zip(answer["entities"], predicted, strict=True)
                extra = [found["probability"] for found, entity in pairs if entity not in truth]
                if predicted != truth:
                    yield Suspect(place, predicted, max(extra, default=(1 - micro_f1([truth], [predicted])) / 2))

    def _fit(self, prompt: Prompt, sample: Sample) -> tuple[Extracted, Crf]:
        """The last result is kept, because early stopping, calibration and the memory ask for the same one."""
        for (known, own), found in self._fitted.items():
            if own is sample and known.equals(prompt):
                return found
        words = self._extract(prompt, sample)
        self._fitted = {(prompt, sample): (words, fit_crf(words.data, self.prior))}
        return self._fitted[prompt, sample]

    @torch.no_grad()
    def _extract(self, prompt: Prompt, sample: Sample) -> Extracted:
        """Each layer is centred and scaled by its variance, so that one prior suits all layers and models."""
        totals = accumulate((len(text.label.words.spans) for text in sample.examples), initial=0)
        texts = [text for text, before in zip(sample.examples, totals, strict=False) if before < MAX_WORDS]
        data, owners = self.unfitted.sequences(self.unfitted.features(self.encoder.prepare(prompt), texts), texts)
        states = data.features[:, :-SHAPES].unflatten(1, (-1, self.encoder.width))
        mean, spread = states.mean(dim=0), states.var(dim=0, correction=0).sum(dim=1).mul(states.shape[1]).sqrt()
        scale = spread.clamp(min=0.01).reciprocal().repeat_interleave(self.encoder.width)
        mean = torch.cat([mean.flatten(), torch.zeros(SHAPES)]).nan_to_num()
        scale = torch.cat([scale, torch.full((SHAPES,), SHAPE_WEIGHT)]).nan_to_num()
        return Extracted(replace(data, features=data.features.sub_(mean).mul_(scale)), owners, mean, scale)

    def _folds(self, words: Extracted, sample: Sample) -> Iterator[tuple[Crf, list[bool]]]:
        """Each fold's head, and for each sequence whether that head was fitted without it."""
        groups = sample.group_numbers()
        for fold in range(FOLDS):
            held_out = [groups[owner] % FOLDS == fold for owner in words.owners]
            if any(held_out) and not all(held_out):
                rest = words.data.take([not held for held in held_out])
                yield fit_crf(rest, self.prior), held_out

    def _readout(self, words: Extracted, crf: Crf) -> EntityReadout:
        """Folds the centring and the scaling into the weights."""
        weight = crf.weight.flatten(0, 1) * words.scale
        bias = torch.nn.functional.pad(crf.bias, (0, 2 * len(crf.bias))) - weight @ words.mean
        tensors = {"weight": weight[:, :-SHAPES], "shape_weight": weight[:, -SHAPES:], "bias": bias}
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        return EntityReadout(self.encoder, self.values, tensors | {"transitions": crf.transitions})

    def _unfitted(self) -> EntityReadout:
        """A readout that can only encode texts and compute their features."""
        names = ("weight", "shape_weight", "bias", "transitions")
        return EntityReadout(self.encoder, dict(self.values), dict.fromkeys(names, torch.empty(0, 0)))


@dataclass(frozen=True)
class HeldOutCrf(Objective):
    """The negative log-likelihood under a head that was fitted without the example that it scores."""

    heads: dict[int, EntityReadout]
    """By the example's group."""
    fitted_to_all: EntityReadout

    def augment(self, batch: Sample) -> list[tuple[Text, EntityReadout]]:
        heads = (self.heads.get(group, self.fitted_to_all) for group in batch.groups)
        return list(zip(batch.examples, heads, strict=True))

    def loss(self, prompt: Prompt, examples: Sequence[tuple[Text, EntityReadout]]) -> Tensor:
        texts, heads = zip(*examples, strict=True)
        features, losses = self.fitted_to_all.features(prompt, texts), []
        for head in dict.fromkeys(heads):
            own = [place for place, other in enumerate(heads) if other is head]
            losses.append(head.criterion([features[place] for place in own], [texts[place] for place in own]))
        return torch.stack(losses).sum()


def _cuts_words(texts: Sequence[Text]) -> bool:
    inside = []
    for words, entities in (text.label for text in texts):
        edges = {edge for span in words.spans for edge in span}
        read = (entity for entity in entities if entity["end"] <= max(edges, default=0))
        inside += [entity["start"] not in edges or entity["end"] not in edges for entity in read]
    return sum(inside) > max(1, SUBWORD_SHARE * len(inside))
