"""A snapshot that answers through ONNX Runtime: the heads of `readouts.encoder`, in numpy."""

import pkgutil
from collections.abc import Iterator, Sequence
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
"""More gain nothing in the products, and leave the CPU's cache."""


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
        self.texts = load_tokenizer(pin, values["max_tokens"], values.get("text_prefix", "")).texts
        self.labels, self.threshold, self.tensors = tuple(values["labels"]), values.get("threshold"), tensors

    def answers(self, texts: Sequence[Text], states: Sequence[Sequence[np.ndarray]]) -> list[Answer]:
        own, layers = self.tensors, len(self.tensors["layer_weights"])
        read = np.stack([pieces[0] for pieces in states])[:, -layers:]
        features = (read * own["layer_weights"]).reshape(len(states), -1)
        logits, flags = _product(features, own["weight"]) + own["bias"], [None] * len(states)
        if "topic_floor" in own:
            points = features * own["topic_scales"] - own["topic_origin"]
            similarity = _product(points, own["topic_centres"]).max(axis=1) / np.linalg.norm(points, axis=1)
            flags = (similarity < own["topic_floor"]).tolist()
        if self.threshold is None:
            shares = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).tolist()
            return [label_answer(self.labels, *row) for row in zip(shares, flags, strict=True)]
        shares = np.exp(-np.logaddexp(0, -logits)).tolist()
        return [labels_answer(self.labels, *row, self.threshold) for row in zip(shares, flags, strict=True)]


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
        return [(text, sum(len(piece.ids) for piece in text.pieces)) for text in self.readout.texts(columns)]


def _product(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Not `@`, whose own threads would spin against those of ONNX Runtime."""
    return np.einsum("tw,lw->tl", rows, weight).astype(np.float64)
