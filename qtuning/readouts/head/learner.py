"""What every head does while its task is learned. A subclass fits it."""

import math
import re
from collections.abc import Sequence
from typing import Protocol, Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import no_prompt
from qtuning.models.encoder import Encoder, Text
from qtuning.models.tokens.limits import token_limit
from qtuning.readouts.head.features import features_of, pooled_states, standardised
from qtuning.readouts.head.head import Head
from qtuning.readouts.topics import Topics, fit_topics
from qtuning.settings.method import MethodSettings
from qtuning.settings.recipes import HeadRules, Recipe
from qtuning.tasks.kinds import kind_of
from qtuning.tasks.labels import labels_of


class Unseeing(Protocol):
    """A head that scores a row as if it had not been fitted to it."""

    def scores(self, features: Tensor, places: Sequence[int | None]) -> Tensor: ...

    def follow(self) -> None: ...


class Learner(Head):
    def __init__(self, encoder: Encoder, train: pa.Table, settings: MethodSettings, rules: HeadRules) -> None:
        labels, paired = labels_of(train), "text_pair" in train.column_names
        width = encoder.width * (1 + paired)
        layers = (
            max(1, int(min(encoder.layers, rules.most_weights / len(labels) / width)))
            if settings.readout.all_layers
            else 1
        )
        shares = torch.tensor([1.0] * (layers - 1) + [rules.last_layer_share])[:, None]
        weight = torch.zeros(len(labels), layers * width)
        tensors = {"weight": weight, "bias": torch.zeros(len(labels)), "layer_weights": shares / shares.norm()}
        limit, text_prefix = token_limit(encoder.pin, settings), settings.encoder.text_prefix
        super().__init__(encoder, labels=labels, max_tokens=limit, text_prefix=text_prefix, **tensors)
        self.rules, self.keep = rules, settings.unsure.keep
        words = label_words(labels, rules.wordy_share) if settings.readout.label_words and not paired else []
        kind = kind_of(train.column_names)
        truths = [[label] if kind.several else label for label in labels]
        self.label_rows = self.encode(pa.table({"text": words, kind.truth: truths})) if words else []
        self.standardised = False
        self.leaves_one_out = bool(settings.readout.leave_one_out)
        self.left_out: Unseeing | None = None
        self.left_out_sharpness = 1.0
        self.places: dict[tuple[int, ...], int] = {}
        self._last_read: tuple[Prompt, Sequence[Text], Tensor] | None = None

    @classmethod
    def for_task(cls, encoder: Encoder, train: pa.Table, settings: MethodSettings, recipe: Recipe) -> Self:
        return cls(encoder, train, settings, recipe.head)

    def key(self, examples: Sequence[Text]) -> Tensor:
        """The bare model's mean embedding of some texts, beside that of the labels' words if they have any."""
        encoder, rules, halves = self.encoder, self.rules, []
        for texts in filter(None, (examples, self.label_rows)):
            cropped = [crop(text, rules.crop_tokens) for text in texts[: rules.key_rows]]
            halves.append(
                pooled_states(encoder, encoder.prepare(no_prompt(encoder)), cropped, 1)[:, -1, : encoder.width].mean(
                    dim=0
                )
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
        weight, bias = self.fit(*self.read_with_words(prompt, examples), examples)
        self.weight.copy_(weight)
        self.bias.copy_(bias)

    def fit(self, features: Tensor, words: Tensor, examples: Sequence[Text]) -> tuple[Tensor, Tensor]:
        """The weight and the bias. It also says what the next updates `train_against`."""
        raise NotImplementedError

    def train_against(self, head: Unseeing, rows: Sequence[Text], sharpness: float = 1.0) -> None:
        self.left_out, self.left_out_sharpness = head, sharpness
        self.places = {tuple(text.ids): place for place, text in enumerate(rows)}

    def read(self, prompt: Prompt, examples: Sequence[Text]) -> Tensor:
        return self.embed(self.encoder.prepare(prompt), examples) if examples else self.weight[:0]

    def read_with_words(self, prompt: Prompt, examples: Sequence[Text]) -> tuple[Tensor, Tensor]:
        """The features of the examples, and those of the labels' words. The first call settles the layers' weights."""
        if self._last_read and self._last_read[1] is examples and self._last_read[0].equals(prompt):
            features = self._last_read[2]
        else:
            prepared, layers = self.encoder.prepare(prompt), len(self.layer_weights)
            states = pooled_states(self.encoder, prepared, [*examples, *self.label_rows], layers)
            if not self.standardised:
                self.layer_weights = standardised(self.layer_weights, states, self.rules.least_spread)
            features, self.standardised = self.features(states), True
            self._last_read = prompt.to(self.encoder.device), examples, features
        return features[: len(examples)], features[len(examples) :]

    def read_for_trial(self, prompt: Prompt, examples: Sequence[Text], named: Sequence[Text]) -> tuple[Tensor, Tensor]:
        """As `read_with_words`, but cropped, and each prompt gets the layers' weights that suit it."""
        texts = [text if text.second else _opening(text, self.rules.crop_tokens) for text in (*examples, *named)]
        states = pooled_states(self.encoder, self.encoder.prepare(prompt), texts, len(self.layer_weights))
        weights = standardised(self.layer_weights, states, self.rules.least_spread)
        features = features_of(states, weights, self.weight.shape[1])
        return features[: len(examples)], features[len(examples) :]

    def find_topics(self, features: Tensor, groups: list[list[int]], unseen: Tensor) -> None:
        topics = fit_topics(features.cpu(), groups, unseen.cpu(), len(self.layer_weights), self.keep, self.rules.topics)
        self.topics = Topics.from_tensors(topics.tensors(), self.encoder.device)

    def _logits_for(self, prompt: Prompt, examples: Sequence[Text], training: bool) -> Tensor:
        states = self.encoder.pooled([prompt] * len(examples), examples, self.rules.input_dropout * training)
        if not (training and self.left_out):
            return self.logits(states)
        with torch.autocast(states.device.type, enabled=False):
            scores = self.left_out.scores(self.features(states), [text.place for text in examples])
        return self.left_out_sharpness * scores


def label_words(labels: Sequence[str], wordy_share: float) -> list[str]:
    """`lost_card` and `LostCard` as a person would write them. None at all where the labels are codes."""
    texts = [re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label).strip() for label in labels]
    wordy = sum(bool(re.search(r"[^\W\d]{2}|[^\W\x00-\x7f]", text)) for text in texts) >= wordy_share * len(texts)
    return texts if wordy and len({re.sub(r"[\W\d]", "", text) for text in texts}) > 1 else []


def crop(text: Text, tokens: int) -> Text:
    """Keeps the special token at each end. A pair's label may rest on any part of it, so it stays whole."""
    if text.second or len(text.ids) <= tokens:
        return text
    start = int(torch.randint(1, len(text.ids) - tokens + 2, ()))
    ids = [text.ids[0], *text.ids[start : start + tokens - 2], text.ids[-1]]
    return text._replace(ids=ids, types=text.types[:tokens])


def _opening(text: Text, tokens: int) -> Text:
    """Every prompt in a trial must see the same stretch."""
    return text._replace(ids=[*text.ids[:-1][: tokens - 1], text.ids[-1]], types=text.types[:tokens])
