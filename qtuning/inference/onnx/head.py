"""A snapshot that answers through ONNX Runtime: the heads of `readouts.encoder`, in numpy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from qtuning.inference.onnx.session import ReadyPrompt, Session, Tokens
from qtuning.inference.responder import Responder
from qtuning.metrics.answers import label_answer, labels_answer
from qtuning.models.tokens.limits import length_sorted_batches
from qtuning.models.tokens.tokenizer import load_tokenizer, second_start
from qtuning.prompts.header import Header
from qtuning.records import Answer, ModelPin

BATCH_TOKENS = 256
"""More gain nothing in the products, and leave the CPU's cache."""


class OnnxModel:
    def __init__(self, pin: ModelPin, attention: str, session: Session) -> None:
        self.pin, self.attention, self.session = pin, attention, session

    def answer(self, rows: Sequence[tuple["OnnxHead", ReadyPrompt, Tokens]]) -> list[Answer]:
        answers: dict[int, Answer] = {}
        for batch in length_sorted_batches([len(text.ids) for _, _, text in rows], BATCH_TOKENS):
            states = self.session.pooled([rows[row][1] for row in batch], [rows[row][2] for row in batch])
            for head in {rows[row][0] for row in batch}:
                places = [place for place, row in enumerate(batch) if rows[row][0] is head]
                answers.update(zip((batch[place] for place in places), head.answers(states[places]), strict=True))
        return [answers[row] for row in range(len(rows))]


class OnnxHead:
    def __init__(self, values: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
        self.labels, self.threshold, self.tensors = tuple(values["labels"]), values.get("threshold"), tensors

    def answers(self, states: np.ndarray) -> list[Answer]:
        own, layers = self.tensors, len(self.tensors["layer_weights"])
        read = states[:, -layers:, : own["weight"].shape[1] // layers]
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
        self.readout = OnnxHead(values, own)
        self.tokenizer = load_tokenizer(model.pin, values["max_tokens"], values.get("text_prefix", ""))
        rows, depth = tensors["prompt.rows"], None
        if "prompt.depth" in tensors:
            depth = np.zeros((model.session.layers, *rows.shape), np.float32)
            depth[:, tensors["prompt.deep_rows"]] = tensors["prompt.depth"]
        self.prepared = model.session.prepare(rows, tensors.get("prompt.gates"), depth)

    def encode(self, columns: Sequence[Sequence[str]]) -> list[tuple[Tokens, int]]:
        second: Callable[[Any], int] = second_start if self.paired else lambda _: 0
        encodings = self.tokenizer.encode_columns(columns)
        return [(Tokens(one.ids, one.type_ids, second(one)), len(one)) for one in encodings]


def _product(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Not `@`, whose own threads would spin against those of ONNX Runtime."""
    return np.einsum("tw,lw->tl", rows, weight).astype(np.float64)
