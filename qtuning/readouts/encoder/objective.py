"""The loss that a prompt is trained on, on an encoder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from qtuning.heads.linear import CrossValidated, TrainingSet
from qtuning.models.tokens.text import Text
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.encoder.readout import EncoderReadout
from qtuning.readouts.protocols import Objective, Sample

CROP_TOKENS = 70
"""An update reads a random window of this many tokens of a longer text, which bounds its cost."""
REFIT_SHARE = 0.25
"""The cross-validated head is fitted again once this share of the examples has newer features."""


class FixedHead(Objective):
    """Cross-entropy under a head that was fitted to all examples, as with `readout.leave_one_out=false`."""

    def __init__(self, readout: EncoderReadout) -> None:
        self.readout = readout

    def augment(self, batch: Sample) -> list[Text]:
        return list(map(crop, batch.examples))

    def loss(self, prompt: Prompt, examples: Sequence[Text]) -> Tensor:
        return self.readout.loss(prompt, examples)


class Grouped(NamedTuple):
    text: Text
    group: int
    """Its group in the head's training set, or -1 if it is not there."""


class HeldOutHead(Objective):
    """Cross-entropy under a head that was fitted without the example that it scores.

    A head that has seen an example classifies it by its quirks, and would teach the prompt to stress those. This loss
    falls only through what an example shares with the others of its label, which also holds for new texts.
    """

    def __init__(
        self, readout: EncoderReadout, sample: Sample, data: TrainingSet, fit: Callable[[TrainingSet], CrossValidated]
    ) -> None:
        """`data` holds the first examples of `sample`."""
        self.readout, self.data, self.fit = readout, data, fit
        self.groups = dict(zip(sample.groups, data.groups.tolist(), strict=False))
        self.head = fit(data)
        self.newer: dict[int, Tensor] = {}

    def augment(self, batch: Sample) -> list[Grouped]:
        if len(self.newer) >= REFIT_SHARE * len(self.groups):
            pairs = zip(self.data.groups.tolist(), self.data.features, strict=True)
            self.data = replace(self.data, features=torch.stack([self.newer.get(group, old) for group, old in pairs]))
            self.head, self.newer = self.fit(self.data), {}
        pairs = zip(batch.examples, batch.groups, strict=True)
        return [Grouped(crop(text), self.groups.get(key, -1)) for text, key in pairs]

    def loss(self, prompt: Prompt, examples: Sequence[Grouped]) -> Tensor:
        texts, groups = zip(*examples, strict=True)
        features = self.readout.features(self.readout.forward(prompt, texts)).cpu()
        self.newer |= {group: own for group, own in zip(groups, features.detach(), strict=True) if group >= 0}
        return self.readout.criterion(self.head.held_out_logits(features, torch.tensor(groups)), texts)


def crop(text: Text) -> Text:
    """A random window of a long text, between its special tokens and behind the model's text prefix.

    A pair stays whole, since its label may rest on any part of either text.
    """
    if text.further:
        chances = torch.tensor([float(piece.own_tokens) for piece in text.pieces])
        text = text.pieces[int(chances.multinomial(1))]._replace(label=text.label, further=())
    spare = len(text.ids) - text.first - 1 - CROP_TOKENS
    if text.second or spare <= 0:
        return text
    start = text.first + int(torch.randint(spare + 1, ()))
    return text._replace(window=(start, start + CROP_TOKENS))
