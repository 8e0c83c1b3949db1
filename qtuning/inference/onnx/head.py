"""A snapshot that answers through ONNX Runtime: the heads of `readouts.encoder`, in numpy."""

import pkgutil
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

from qtuning.inference.onnx.session import ReadyPrompt, Session
from qtuning.inference.responder import Responder
from qtuning.metrics.answers import label_answer, labels_answer
from qtuning.models.batching import StateReader, answer_rows, batches_with_copies
from qtuning.models.tokens.text import Text
from qtuning.models.tokens.tokenizer import load_tokenizer
from qtuning.prompts.header import Header
from qtuning.records import Answer, ModelPin

BATCH_TOKENS = 256
"""Larger batches make the matrix products no faster, and do not fit the CPU's cache."""


class OnnxModel:
    def __init__(self, pin: ModelPin, attention: str, session: Session) -> None:
        self.pin, self.attention, self.session = pin, attention, session

    def answer(self, rows: Sequence[tuple[StateReader, ReadyPrompt, Text]]) -> list[Answer]:
        return answer_rows(self.read_all, rows)

    def read_all(
        self, prompts: Sequence[ReadyPrompt], texts: Sequence[Text]
    ) -> Iterator[tuple[Sequence[int], list[np.ndarray]]]:
        """As `Encoder.read_all`."""
        for batch in batches_with_copies(texts, [len(text.ids) for text in texts], BATCH_TOKENS):
            yield batch, self.session.read([prompts[index] for index in batch], [texts[index] for index in batch])


class OnnxHead:
    def __init__(self, pin: ModelPin, values: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
        tokenizer = load_tokenizer(pin, values["max_tokens"], values.get("text_prefix", ""))
        self.texts = partial(tokenizer.texts, pieces=values.get("pieces"))
        self.labels, self.threshold, self.tensors = tuple(values["labels"]), values.get("threshold"), tensors
        self.min_confidence = values.get("min_confidence", 0.0)

    def answers(self, texts: Sequence[Text], states: Sequence[Sequence[np.ndarray]]) -> list[Answer]:
        own = self.tensors
        in_pieces = {row: self._weighted_mean(text, states[row]) for row, text in enumerate(texts) if text.further}
        merged = [in_pieces[row][0] if row in in_pieces else pieces[0] for row, pieces in enumerate(states)]
        features = self._features(np.stack(merged))
        logits, flags = _product(features, own["weight"]) + own["bias"], [None] * len(states)
        if "topic_floor" in own:
            similarity = self._similarity(features)
            for row, (_, mean) in in_pieces.items():
                similarity[row] = mean if texts[row].by_topic else similarity[row]
            flags = (similarity < own["topic_floor"]).tolist()
        if self.threshold is None:
            shares = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).tolist()
            return [label_answer(self.labels, *row, self.min_confidence) for row in zip(shares, flags, strict=True)]
        rows = zip(np.exp(-np.logaddexp(0, -logits)).tolist(), flags, strict=True)
        return [labels_answer(self.labels, *row, self.threshold, self.min_confidence) for row in rows]

    def _features(self, states: np.ndarray) -> np.ndarray:
        weights = self.tensors["layer_weights"]
        return (states[:, -len(weights) :] * weights).reshape(len(states), -1)

    def _similarity(self, features: np.ndarray, centroids: str = "topic_centres") -> np.ndarray:
        own = self.tensors
        points = features * own["topic_scales"]
        if (axes := own.get("topic_ignored")) is not None:
            points = points - _product(_product(points, axes), axes.T)
        points = points - own["topic_origin"]
        return _product(points, own[centroids]).max(axis=1) / np.linalg.norm(points, axis=1)

    def _weighted_mean(self, text: Text, states: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
        own, stacked = self.tensors, np.stack(states)
        knows_topic, features = "topic_floor" in own, self._features(stacked)
        similarity = self._similarity(features) if knows_topic else np.zeros(len(stacked))
        weights = np.array([piece.own_tokens for piece in text.pieces], np.float64)
        if knows_topic and text.by_topic:
            margin = similarity - self._similarity(features, "topic_boilerplate").clip(own["topic_boilerplate_floor"])
            relevance = margin.clip(max=own["topic_margin_cap"]) / own["topic_temperature"]
            weights *= np.exp(relevance - relevance.max())
        total = np.einsum("p,plw->lw", weights.astype(np.float32), stacked)
        return total / np.linalg.norm(total, axis=1, keepdims=True), float(np.average(similarity, weights=weights))


class OnnxAnswerer(Responder):
    def __init__(self, model: OnnxModel, snapshot: bytes) -> None:
        header = Header.read(snapshot)
        super().__init__(model, header)
        tensors, values = safetensors.numpy.load(snapshot), header.readout
        own = {name.removeprefix("readout."): one for name, one in tensors.items() if name.startswith("readout.")}
        reader = pkgutil.resolve_name(f"qtuning.readouts.{self.kind.reader}") if self.kind.reader else OnnxHead
        self.readout = reader(model.pin, values, own)
        rows, depth = tensors["prompt.rows"], None
        if "prompt.depth" in tensors:
            depth = np.zeros((model.session.layers, *rows.shape), np.float32)
            depth[:, tensors["prompt.deep_rows"]] = tensors["prompt.depth"]
        self.prepared = model.session.prepare(rows, tensors.get("prompt.gates"), depth)

    def encode(self, columns: Sequence[Sequence[str]]) -> list[tuple[Text, int]]:
        return [(text, text.tokens_read) for text in self.readout.texts(columns)]


def _product(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Not `@`, whose own threads would spin against those of ONNX Runtime."""
    return np.einsum("tw,lw->tl", rows, weight).astype(np.float64)
