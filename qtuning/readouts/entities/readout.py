"""An entity task's stored head in torch, which can also score and give a loss."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from qtuning.heads.crf import Crf, Sequences
from qtuning.metrics.scores import score_label_lists
from qtuning.models.backbone import Prepared
from qtuning.models.batching import read_pieces
from qtuning.models.encoder import Encoder
from qtuning.models.tokens.text import Text
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.entities.reader import EntityReader, Row
from qtuning.readouts.entities.tagging import word_shapes
from qtuning.readouts.protocols import Readout
from qtuning.readouts.tables import answer_table
from qtuning.records import Scores
from qtuning.tasks.kinds import prediction

MAX_SEQUENCE = 64
"""Training cuts a longer text into sequences of about this many words, since the CRF steps through them one by one."""


class EntityReadout(EntityReader, Readout):
    def __init__(self, encoder: Encoder, values: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        super().__init__(encoder.pin, values, {name: tensor.cpu().numpy() for name, tensor in tensors.items()})
        self.encoder, self.weight = encoder, tensors["weight"].to(encoder.device)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return dict(self.values), {name: torch.from_numpy(array) for name, array in self.tensors.items()}

    def scores(self, features: Tensor) -> np.ndarray:
        return (features @ self.weight.T).cpu().numpy()

    def encode(self, table: pa.Table) -> list[Text]:
        texts = self.texts([table["text"].to_pylist()])
        if "entities" not in table.column_names:
            return texts
        pairs = zip(texts, table["entities"].to_pylist(), strict=True)
        return [text._replace(label=Row(text.label.words, entities)) for text, entities in pairs]

    def tokens(self, example: Text) -> int:
        return sum(len(piece.ids) for piece in example.pieces)

    def score(self, prepared: Prepared, table: pa.Table) -> Scores:
        given: list[Any] = [prediction(answer) for answer in answer_table(self.encoder, self, prepared, table)]
        flags = [None] * len(given)
        return score_label_lists(table["entities"].to_pylist(), given, flags, self.labels, itemgetter("label"))

    def features(self, prepared: Prepared, texts: Sequence[Text]) -> list[Tensor]:
        """For each text [words, layers read * width + shapes] on the CPU. It is differentiable in a `Prompt`."""
        found = {}
        for done in read_pieces(self.encoder.read_all, [prepared] * len(texts), texts):
            for index, windows in done.items():
                shapes = torch.from_numpy(word_shapes(texts[index].label.words))
                states = torch.cat([window[:, self.values["layers"]] for window in windows]).flatten(1).cpu()
                found[index] = torch.cat([states[: len(shapes)], shapes], dim=1)
        return [found[index] for index in range(len(texts))]

    @torch.no_grad()
    def embed(self, prepared: Prepared, examples: Sequence[Text]) -> Tensor:
        """The mean of each text's words."""
        return torch.stack([words.sum(dim=0) / max(1, len(words)) for words in self.features(prepared, examples)])

    def tags(self, text: Text) -> list[int]:
        """An entity takes every word that it touches, unless an earlier one has it."""
        words, entities = text.label
        starts, ends = np.array(words.spans).reshape(-1, 2).T
        tags = np.zeros(len(starts), int)
        for entity in (entity for entity in entities if entity["label"] in self.labels):
            touched = np.flatnonzero((starts < entity["end"]) & (ends > entity["start"]) & (tags == 0))
            tags[touched] = 2 * self.labels.index(entity["label"]) + 2
            tags[touched[:1]] -= 1
        return tags.tolist()

    def sequences(self, features: Sequence[Tensor], texts: Sequence[Text]) -> tuple[Sequences, list[int]]:
        """The texts' words with their tags, and for each sequence the index of its text."""
        tags, lengths, owners = list[int](), list[int](), list[int]()
        for index, text in enumerate(texts):
            for place, tag in enumerate(own := self.tags(text)):
                if not place or (lengths[-1] >= MAX_SEQUENCE and (tag % 2 or not tag)):
                    lengths.append(0)
                    owners.append(index)
                lengths[-1] += 1
            tags += own
        return Sequences(torch.cat([*features]), torch.tensor(tags, dtype=torch.long), lengths), owners

    def loss(self, prompt: Prompt, examples: Sequence[Text]) -> Tensor:
        return self.criterion(self.features(prompt, examples), examples)

    def criterion(self, features: Sequence[Tensor], texts: Sequence[Text]) -> Tensor:
        """The negative log-likelihood of the texts' entities, summed."""
        data = self._with_ones(self.sequences(features, texts)[0])
        return self._crf().loss(data) if data.lengths else data.features.sum()

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Text]) -> list[Tensor]:
        """Each word is a position, and its choices are the tags, by their emissions alone."""
        features = self.features(prompt, examples)
        data = Sequences(torch.cat(features), torch.empty(0), [len(words) for words in features])
        emissions = self._crf().emissions(self._with_ones(data)).log_softmax(dim=2)
        return [own[:length] for own, length in zip(emissions, data.lengths, strict=True)]

    def _crf(self) -> Crf:
        """The stored head, on features that end in a 1, which takes the place of the bias."""
        own = self.state()[1]
        weight = torch.cat([own["weight"], own["shape_weight"], own["bias"][:, None]], dim=1).unflatten(0, (3, -1))
        return Crf(weight, torch.zeros(weight.shape[1]), own["transitions"])

    @staticmethod
    def _with_ones(data: Sequences) -> Sequences:
        return Sequences(torch.nn.functional.pad(data.features, (0, 1), value=1.0), data.tags, data.lengths)
