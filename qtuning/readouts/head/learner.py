"""A head while its task is learned."""

import math
import re
from collections.abc import Sequence
from typing import Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import no_prompt
from qtuning.models.encoder import Encoder, Text
from qtuning.models.tokens.limits import token_limit
from qtuning.readouts.head.features import pooled_states, standardised
from qtuning.readouts.head.head import Head
from qtuning.readouts.head.leave_one_out import LeaveOneOut
from qtuning.readouts.head.regressions import fit_head
from qtuning.settings.method import MethodSettings
from qtuning.settings.recipes import HeadRules, Recipe


class HeadLearner(Head):
    stored = Head

    def __init__(self, encoder: Encoder, train: pa.Table, settings: MethodSettings, rules: HeadRules) -> None:
        labels, paired = sorted(train["label"].unique().to_pylist()), "text_pair" in train.column_names
        layers = encoder.layers if settings.readout.all_layers else 1
        shares = torch.tensor([1.0] * (layers - 1) + [rules.last_layer_share])[:, None]
        weight = torch.zeros(len(labels), layers * encoder.width * (1 + paired))
        tensors = {"weight": weight, "bias": torch.zeros(len(labels)), "layer_weights": shares / shares.norm()}
        super().__init__(encoder, labels=labels, max_tokens=token_limit(encoder.pin, settings), **tensors)
        self.rules = rules
        words = label_words(labels) if settings.readout.label_words and not paired else []
        self.label_rows = self.encode(pa.table({"text": words, "label": labels})) if words else []
        self.standardised = False
        self.leaves_one_out = bool(settings.readout.leave_one_out)
        self.left_out: LeaveOneOut | None = None
        self.places: dict[tuple[int, ...], int] = {}

    @classmethod
    def for_task(cls, encoder: Encoder, train: pa.Table, settings: MethodSettings, recipe: Recipe) -> Self:
        return cls(encoder, train, settings, recipe.head)

    def key(self, examples: Sequence[Text]) -> Tensor:
        """The bare model's mean embedding of some texts, beside that of the labels' words if they have any."""
        encoder, rules, halves = self.encoder, self.rules, []
        for texts in filter(None, (examples, self.label_rows)):
            cropped = [crop(text, rules.crop_tokens) for text in texts[: rules.key_rows]]
            halves.append(
                pooled_states(encoder, encoder.prepare(no_prompt(encoder)), cropped)[:, -1, : encoder.width].mean(dim=0)
            )
        return normalize(torch.stack([halves[0], halves[-1]]), dim=1).flatten() / math.sqrt(2)

    def vary(self, examples: Sequence[Text]) -> Sequence[Text]:
        """Long texts are cropped, and one label's words join the batch. The leave-one-out head follows."""
        if self.left_out:
            self.left_out.follow()
        words = [self.label_rows[int(torch.randint(len(self.labels), ()))]] if self.label_rows else []
        placed = (text._replace(place=self.places.get(tuple(text.ids))) for text in (*examples, *words))
        return [crop(text, self.rules.crop_tokens) for text in placed]

    def parameters(self) -> list[Tensor]:
        return [self.weight, self.bias]

    def calibrate(self, prompt: Prompt, examples: Sequence[Text]) -> None:
        rules, texts, classes = self.rules, [*examples, *self.label_rows], len(self.labels)
        states = pooled_states(self.encoder, self.encoder.prepare(prompt), texts)
        if not self.standardised:
            self.layer_weights, self.standardised = standardised(self.layer_weights, states, rules.least_spread), True
        features, truth = self.features(states), torch.tensor([text.label for text in texts])
        counts = torch.tensor([1.0] * len(examples) + [rules.label_words_weight] * len(self.label_rows))
        weight, bias = fit_head(features.cpu(), truth, counts, classes, len(self.label_rows), rules)
        self.weight.copy_(weight)
        self.bias.copy_(bias)
        if self.leaves_one_out:
            most = rules.left_out_rows
            rows = [*range(len(examples))[:most], *range(len(examples), len(texts))[:most]]
            table = (part[rows].to(features.device) for part in (features, truth, counts))
            self.left_out = LeaveOneOut(*table, classes=classes, penalty=rules.left_out_penalty)
            self.places = {tuple(texts[row].ids): place for place, row in enumerate(rows)}

    def _logits_for(self, prompt: Prompt, examples: Sequence[Text], training: bool) -> Tensor:
        states = self.encoder.pooled([prompt] * len(examples), examples, self.rules.input_dropout * training)
        if not (training and self.left_out):
            return self.logits(states)
        with torch.autocast(states.device.type, enabled=False):
            scores = self.left_out.scores(self.features(states), [text.place for text in examples])
        return self.rules.left_out_sharpness * scores


def label_words(labels: Sequence[str]) -> list[str]:
    """`lost_card` and `LostCard` as a person would write them. None at all where the labels are codes."""
    texts = [re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label).strip() for label in labels]
    wordy = all(re.search(r"[^\W\d]{2}|[^\W\x00-\x7f]", text) for text in texts)
    return texts if wordy and len({re.sub(r"[\W\d]", "", text) for text in texts}) > 1 else []


def crop(text: Text, tokens: int) -> Text:
    """Keeps the special token at each end. A pair's label may rest on any part of it, so it stays whole."""
    if text.second or len(text.ids) <= tokens:
        return text
    start = int(torch.randint(1, len(text.ids) - tokens + 2, ()))
    ids = [text.ids[0], *text.ids[start : start + tokens - 2], text.ids[-1]]
    return text._replace(ids=ids, types=text.types[:tokens])
