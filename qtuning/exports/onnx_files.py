"""A task as files that need only ONNX Runtime and `tokenizers`: the model, prompt and head in one graph."""

import inspect
import json
from typing import NamedTuple

import torch
from tokenizers import Tokenizer

from qtuning.heads.off_topic import OffTopic
from qtuning.inference.onnx.attention import Attention, LayerPrompt
from qtuning.inference.onnx.graph import BOOL, FLOAT, INT, Graph, Shape, Value
from qtuning.inference.onnx.layers import Layers
from qtuning.inference.onnx.session import SHUT
from qtuning.inference.onnx.support import OnnxError
from qtuning.models.attention.packed import CachedPrompt
from qtuning.models.encoder import Encoder
from qtuning.models.families import DIFFERENCE_WEIGHT
from qtuning.models.tokens.pieces import LIMIT_PER_TOKEN, split_text
from qtuning.models.tokens.tokenizer import second_start
from qtuning.prompts.snapshot import Snapshot
from qtuning.readouts.encoder.readout import EncoderReadout
from qtuning.readouts.encoder.tagger import Tagger
from qtuning.tasks.kinds import KINDS

MOST_BYTES = 2**31 - 2**20
"""The size limit of one protobuf message."""


_ONNX_LINES = """\
import json
import os
import re

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

session = onnxruntime.InferenceSession("model.onnx")
tokenizer = Tokenizer.from_file("tokenizer.json")
with open("labels.json", encoding="utf-8") as file:
    labels = json.load(file)

{split_text}texts = {texts}
{encode}
fields = dict(input_ids="ids", attention_mask="attention_mask", token_type_ids="type_ids")
feed = {{i.name: np.array([getattr(e, fields[i.name]) for e in encoded], np.int64) for i in session.get_inputs()}}
{mark}found = dict(zip([output.name for output in session.get_outputs()], session.run(None, feed)))
answers = {answers}
print(answers{unsure}, cut)
"""
_WHOLE = """\
encoded = tokenizer.encode_batch(texts)
cut = [bool(one.overflowing) for one in encoded]"""
_IN_PIECES = """\
cut = [len(text) > {limit} for text in texts]
pieces = [split_text(text[:{limit}], {longest}, {size}) for text in texts]
tokenised, encoded, marks = iter(tokenizer.encode_batch([piece for own in pieces for piece in own])), [], []
for text, own in zip(texts, pieces):
    parts = [part for _, piece in zip(own, tokenised) for part in [piece, *piece.overflowing]]
    encoded += parts
    marks += [3 if len(text) > {longest} else 1] + [2] * (len(parts) - 1)"""
CONTINUES, BY_TOPIC = 2, 3
"""Marks in the first column of `attention_mask`. A further input would break the code that feeds earlier exports."""


class EncoderGraph(NamedTuple):
    graph: Graph
    layers: Layers
    outputs: list[Value]
    """Each layer's output [tokens, width], without padding."""
    ids: Value
    mask: Value


class _Pooled(NamedTuple):
    """For each text, or for each piece of one."""

    states: Value
    tokens: Value
    """Its own, without the special ones."""
    similarity: Value | None


def encoder_graph(encoder: Encoder, prompt: CachedPrompt, head_weight: torch.Tensor) -> EncoderGraph:
    """The model behind its prompt, from the tokenizer's fields to hidden states."""
    if 4 * sum(tensor.numel() for tensor in (*encoder.model.parameters(), head_weight, head_weight)) > MOST_BYTES:
        raise OnnxError(f"{encoder.pin.id} is larger than the 2 GB that one ONNX file holds")
    graph, names = Graph(), ["input_ids", "attention_mask", *["token_type_ids"] * encoder.has_types]
    ids, mask, *types = (graph.input(name, INT, ["batch", "tokens"]) for name in names)
    attention = Attention(graph, encoder, graph.op("Min", mask, 1), _layer_prompts(graph, prompt))
    layers, words = Layers(graph, encoder, attention), graph.op("Gather", encoder.embeddings, attention.pack(ids))
    return EncoderGraph(graph, layers, layers.run(words, attention.pack(types[0]) if types else None), ids, mask)


def onnx_files(readout: EncoderReadout, prompt: CachedPrompt, paired: bool) -> dict[str, bytes]:
    encoder = readout.encoder
    graph, layers, outputs, ids, mask = encoder_graph(encoder, prompt, readout.head.weight)
    attention = layers.attention
    spans = _spans(graph, attention, ids, readout.tokenizer.tokenizer if paired else None)
    states = graph.op("LpNormalization", layers.means(outputs, spans), axis=2)
    if paired:
        whole, first, second = graph.ops(3, "Split", states, num_outputs=3)
        apart = graph.op("Mul", graph.op("Abs", graph.op("Sub", first, second)), DIFFERENCE_WEIGHT)
        states = graph.op("Concat", whole, apart, axis=2)
    frame = readout.tokenizer.tokenizer.num_special_tokens_to_add(paired)
    tokens = graph.op(
        "Cast", graph.op("Sub", graph.op("ReduceSum", graph.op("Min", mask, 1), [1], keepdims=0), frame), to=FLOAT
    )
    similarity = _similarity(graph, readout.off_topic, _features(graph, readout, states)) if readout.off_topic else None
    pooled = _Pooled(states, tokens, similarity)
    if readout.pieces is not None:
        pooled = _merged(graph, readout, pooled, graph.op("Gather", mask, 0, axis=1))
    model = graph.model(_answers(graph, readout, pooled))
    return {
        "model.onnx": model.SerializeToString(),
        "tokenizer.json": tokenizer_file(readout.tokenizer.tokenizer, encoder),
    }


def onnx_usage(snapshot: Snapshot) -> list[str]:
    """The paragraphs of the model card that say how to run the files."""
    values, tells_unsure = snapshot.readout, "topic_floor" in snapshot.readout_tensors
    reading = {"split_text": "", "encode": _WHOLE, "mark": ""}
    notes = [
        "The tokenizer cuts and pads texts, and adds any words that the model reads before them.",
        "`probabilities` are in the order of `labels.json`.",
    ]
    if tells_unsure:
        doubtful = (
            f", or an answer with a probability under {least:.3f}" if (least := values.get("min_confidence")) else ""
        )
        notes.append(f"`unsure` marks a text that is unlike the task's rows or has no tokens{doubtful}.")
    if "pieces" in values:
        (longest, size), limit = values["pieces"], values["max_tokens"] * LIMIT_PER_TOKEN
        reading = {
            "split_text": f"\n{inspect.getsource(split_text)}\n\n",
            "encode": _IN_PIECES.format(limit=limit, longest=longest, size=size),
            "mark": 'feed["attention_mask"][:, 0] = marks\n',
        }
        notes.append(
            "A long text is read in pieces, a row each. In the first column of `attention_mask`, 2 marks a row that "
            "continues a text, and 3 starts one whose pieces count by their topic. With 1, each row is a whole text."
        )
    code = _ONNX_LINES.format(
        texts=[("a text", "its second text")] if snapshot.paired else ["a text", "another text"],
        answers=KINDS[snapshot.kind].onnx_answers,
        unsure=", found['unsure']" if tells_unsure else "",
        **reading,
    )
    return [f"```python\n{code.replace(chr(39), chr(34))}```", " ".join(notes)]


def _layer_prompts(graph: Graph, prompt: CachedPrompt) -> dict[int, LayerPrompt]:
    bias = torch.zeros_like(prompt.keys[..., 0]) if prompt.attention_bias is None else prompt.attention_bias
    parts = prompt.keys.mT[:, :, None], prompt.values[:, :, None], bias[:, :, None, None]
    return {n: LayerPrompt(*map(graph.constant, layer)) for n, layer in enumerate(zip(*parts, strict=True))}


def _spans(graph: Graph, attention: Attention, ids: Value, pairs: Tokenizer | None) -> Value:
    """Not every model has segment ids, so a pair's second text is found behind the first separator."""
    op = graph.op
    texts = op("Range", 0, op("Squeeze", op("Shape", ids, end=1)), 1)
    own = op("Equal", op("Div", attention.real, attention.longest), op("Unsqueeze", texts, [1]))
    if pairs:
        probe = pairs.encode("a", "a")
        end = max(place for place, owner in enumerate(probe.sequence_ids) if owner == 0) + 1
        separator = op("ArgMax", op("Cast", op("Equal", ids, probe.ids[end]), to=FLOAT), axis=1)
        first = op("Less", attention.positions, op("Add", separator, second_start(probe) - end))
        own = op("Concat", own, op("And", own, first), op("And", own, op("Not", first)), axis=0)
    return op("Cast", own, to=FLOAT)


def _features(graph: Graph, readout: EncoderReadout, states: Value) -> Value:
    read = graph.op("Slice", states, [-len(readout.layer_weights)], [2**31], [1])
    return graph.op("Flatten", graph.op("Mul", read, readout.layer_weights))


def _similarity(graph: Graph, off_topic: OffTopic, features: Value, centroids: torch.Tensor | None = None) -> Value:
    """The cosine with the nearest of the labels' centroids, or of the given ones."""
    op = graph.op
    points = op("Mul", features, off_topic.scales)
    if (axes := off_topic.ignored) is not None:
        points = op("Sub", points, op("MatMul", op("MatMul", points, axes.T), axes))
    directions = op("LpNormalization", op("Sub", points, off_topic.origin), axis=1)
    centroids = off_topic.centroids if centroids is None else centroids
    return op("ReduceMax", op("MatMul", directions, centroids.T), [1], keepdims=0)


def _merged(graph: Graph, readout: EncoderReadout, pieces: _Pooled, marks: Value) -> _Pooled:
    """Each text's weighted mean of its pieces, as in `EncoderReadout.judge`."""
    op, off_topic = graph.op, readout.off_topic
    starts = op("Not", op("Equal", marks, CONTINUES))
    owners = op("CumSum", op("Cast", starts, to=INT), 0)
    own = op("Equal", owners, op("Unsqueeze", op("Compress", owners, starts), [1]))
    by_topic = op("Equal", op("Compress", marks, starts), BY_TOPIC)
    scores = op("Log", op("Max", pieces.tokens, 1.0))
    if off_topic:  # A task that has only its labels' names knows no topic.
        as_boilerplate = _similarity(graph, off_topic, _features(graph, readout, pieces.states), off_topic.boilerplate)
        margin = op("Sub", pieces.similarity, op("Max", as_boilerplate, off_topic.boilerplate_floor))
        relevance = op("Div", op("Min", margin, off_topic.margin_cap), off_topic.temperature)
        scores = op("Add", op("Where", op("Unsqueeze", by_topic, [1]), relevance, 0.0), scores)
    weights = op("Softmax", op("Where", own, scores, SHUT), axis=1)
    total = op("Reshape", op("MatMul", weights, op("Flatten", pieces.states)), [0, -1, readout.encoder.width])
    states = op("LpNormalization", total, axis=2)
    similarity = None
    if off_topic:
        as_whole = _similarity(graph, off_topic, _features(graph, readout, states))
        similarity = op("Where", by_topic, op("MatMul", weights, pieces.similarity), as_whole)
    return _Pooled(states, op("ReduceSum", op("Where", own, pieces.tokens, 0.0), [1], keepdims=0), similarity)


def _answers(graph: Graph, readout: EncoderReadout, texts: _Pooled) -> dict[str, tuple[Value, int, Shape]]:
    op, features = graph.op, _features(graph, readout, texts.states)
    shape: Shape = ["texts", len(readout.labels)]
    logits = op("Gemm", features, readout.head.weight, readout.head.bias, transB=1)
    decisions: dict[str, tuple[Value, int, Shape]] = {}
    if isinstance(readout, Tagger):
        probabilities = op("Sigmoid", logits)
        chosen = op("GreaterOrEqual", probabilities, readout.threshold)
        confidence = op(
            "ReduceProd", op("Where", chosen, probabilities, op("Sub", 1.0, probabilities)), [1], keepdims=0
        )
        decisions["chosen"] = chosen, BOOL, shape
    else:
        probabilities = op("Softmax", logits, axis=1)
        confidence = op("ReduceMax", probabilities, [1], keepdims=0)
    found: dict[str, tuple[Value, int, Shape]] = {"probabilities": (probabilities, FLOAT, shape)}
    if off_topic := readout.off_topic:
        far = op("Less", texts.similarity, off_topic.threshold)
        blank, doubtful = op("LessOrEqual", texts.tokens, 0.0), op("Less", confidence, readout.min_confidence)
        found["unsure"] = op("Or", op("Or", far, blank), doubtful), BOOL, ["texts"]
    return found | decisions


def tokenizer_file(tokenizer: Tokenizer, encoder: Encoder) -> bytes:
    """A tokenizer.json that truncates and pads. Its special tokens are unlisted, so that a typed "[SEP]" is text."""
    copy, padding = Tokenizer.from_str(tokenizer.to_str()), encoder.model.config.pad_token_id or 0
    copy.enable_padding(pad_id=padding, pad_token=copy.id_to_token(padding))
    fields, own = json.loads(copy.to_str()), copy.get_vocab(with_added_tokens=False)
    for token in fields["added_tokens"]:
        if token["special"] and token["content"] not in own:  # It holds a number that the next added token would take.
            token["content"] = f"\U0010ffff{token['id']}"
    fields["added_tokens"] = [one for one in fields["added_tokens"] if not (one["special"] and one["content"] in own)]
    return json.dumps(fields).encode()
