"""An entity task's stored head, which answers on either engine. Nothing here imports torch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from qtuning.models.tokens.text import Text
from qtuning.models.tokens.tokenizer import load_tokenizer
from qtuning.readouts.entities.tagging import Decoder, Words, split_words
from qtuning.records import Answer, Entity, FoundEntity, ModelPin

MAX_TOKENS = 8192
"""Of a text, over all of its windows."""


class Row(NamedTuple):
    """The `label` of an entity task's `Text`."""

    words: Words
    entities: Sequence[Entity] = ()


class EntityReader:
    def __init__(self, pin: ModelPin, values: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
        """`values` and `tensors` are those of the snapshot. `weight` is [3 * tags, layers read * width]."""
        self.values, self.tensors, self.labels = values, tensors, tuple(values["labels"])
        self.tokenizer = load_tokenizer(pin, values["max_tokens"], values["text_prefix"])
        self.decoder = Decoder(self.labels, tensors["shape_weight"], tensors["bias"], tensors["transitions"])

    def texts(self, columns: Sequence[Sequence[str]]) -> list[Text]:
        found = []
        for text, encoding in zip(columns[0], self.tokenizer.encode_columns(columns), strict=True):
            words = split_words(text, encoding, self.values["window"], self.values["subwords"])
            first, *further = (Text(ids, [0] * len(ids), spans=spans) for ids, spans in words.windows)
            cut = self.tokenizer.is_cut(encoding, [text])
            found.append(first._replace(label=Row(words), further=tuple(further), cut=cut))
        return found

    def answers(self, texts: Sequence[Text], states: Sequence[Sequence[Any]]) -> list[Answer]:
        """`states` has, for each window of each text, its words' hidden states [words, layers, width]."""
        answers: list[Answer] = []
        for text, windows in zip(texts, states, strict=True):
            scores = np.concatenate(
                [self.scores(one[:, self.values["layers"]].reshape(len(one), -1)) for one in windows]
            )
            answers.append({"entities": cast(list[FoundEntity], self.decoder.entities(text.label.words, scores))})
        return answers

    def scores(self, features: Any) -> np.ndarray:
        """Not `@`, whose own threads would spin against those of ONNX Runtime."""
        return np.einsum("wf,tf->wt", features, self.tensors["weight"])
