"""A task as files that need only ONNX Runtime and `tokenizers`: the model, prompt and head in one graph."""

import json
from typing import NamedTuple

import torch
from tokenizers import Tokenizer

from qtuning.inference.onnx.attention import Attention, LayerPrompt
from qtuning.inference.onnx.graph import BOOL, FLOAT, INT, Graph, Shape, Value
from qtuning.inference.onnx.layers import Layers
from qtuning.inference.onnx.support import OnnxError
from qtuning.models.attention.packed import CachedPrompt
from qtuning.models.encoder import Encoder
from qtuning.models.families import DIFFERENCE_WEIGHT
from qtuning.models.tokens.tokenizer import second_start
from qtuning.prompts.snapshot import Snapshot
from qtuning.readouts.encoder.readout import EncoderReadout
from qtuning.readouts.encoder.tagger import Tagger
from qtuning.tasks.kinds import KINDS

MOST_BYTES = 2**31 - 2**20
"""Of one protobuf message."""


_ONNX_LINES = """\
import json
import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

session = onnxruntime.InferenceSession("model.onnx")
tokenizer = Tokenizer.from_file("tokenizer.json")
with open("labels.json", encoding="utf-8") as file:
    labels = json.load(file)

texts = {texts}
encoded = tokenizer.encode_batch(texts)
fields = dict(input_ids="ids", attention_mask="attention_mask", token_type_ids="type_ids")
feed = {{i.name: np.array([getattr(e, fields[i.name]) for e in encoded], np.int64) for i in session.get_inputs()}}
found = dict(zip([output.name for output in session.get_outputs()], session.run(None, feed)))
answers = {answers}
print(answers{unsure})
"""


class EncoderGraph(NamedTuple):
    graph: Graph
    layers: Layers
    outputs: list[Value]
    """Each layer's output [tokens, width], without padding."""
    ids: Value
    mask: Value


def encoder_graph(encoder: Encoder, prompt: CachedPrompt, head_weight: torch.Tensor) -> EncoderGraph:
    """The model behind its prompt, from the tokenizer's fields to hidden states."""
    if 4 * sum(tensor.numel() for tensor in (*encoder.model.parameters(), head_weight, head_weight)) > MOST_BYTES:
        raise OnnxError(f"{encoder.pin.id} is larger than the 2 GB that one ONNX file holds")
    graph, names = Graph(), ["input_ids", "attention_mask", *["token_type_ids"] * encoder.has_types]
    ids, mask, *types = (graph.input(name, INT, ["batch", "tokens"]) for name in names)
    attention = Attention(graph, encoder, mask, _layer_prompts(graph, prompt))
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
    model = graph.model(_answers(graph, readout, states, mask, paired))
    return {
        "model.onnx": model.SerializeToString(),
        "tokenizer.json": tokenizer_file(readout.tokenizer.tokenizer, encoder),
    }


def onnx_usage(snapshot: Snapshot) -> list[str]:
    """The paragraphs of the model card that say how to run the files."""
    tells_unsure = "topic_floor" in snapshot.readout_tensors
    texts = [("a text", "its second text")] if snapshot.paired else ["a text", "another text"]
    unsure = ", found['unsure']" if tells_unsure else ""
    code = _ONNX_LINES.format(texts=texts, answers=KINDS[snapshot.kind].onnx_answers, unsure=unsure)
    return [
        f"```python\n{code.replace(chr(39), chr(34))}```",
        "The tokenizer cuts and pads texts, and adds any words that the model reads before them. "
        "`probabilities` are in the order of `labels.json`."
        + (" `unsure` marks a text that is unlike the task's rows, or has no tokens." if tells_unsure else ""),
    ]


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


def _answers(
    graph: Graph, readout: EncoderReadout, states: Value, mask: Value, paired: bool
) -> dict[str, tuple[Value, int, Shape]]:
    op = graph.op
    shape: Shape = ["batch", len(readout.labels)]
    read = op("Slice", states, [-len(readout.layer_weights)], [2**31], [1])
    features = op("Flatten", op("Mul", read, readout.layer_weights))
    logits = op("Gemm", features, readout.head.weight, readout.head.bias, transB=1)
    probabilities = op("Sigmoid", logits) if isinstance(readout, Tagger) else op("Softmax", logits, axis=1)
    found: dict[str, tuple[Value, int, Shape]] = {"probabilities": (probabilities, FLOAT, shape)}
    if off_topic := readout.off_topic:
        points = op("LpNormalization", op("Sub", op("Mul", features, off_topic.scales), off_topic.origin), axis=1)
        similarity = op("ReduceMax", op("MatMul", points, off_topic.centroids.T), [1], keepdims=0)
        frame = readout.tokenizer.tokenizer.num_special_tokens_to_add(paired)
        blank = op("LessOrEqual", op("ReduceSum", mask, [1], keepdims=0), frame)
        found["unsure"] = op("Or", op("Less", similarity, off_topic.threshold), blank), BOOL, ["batch"]
    if isinstance(readout, Tagger):
        found["chosen"] = op("GreaterOrEqual", probabilities, readout.threshold), BOOL, shape
    return found


def tokenizer_file(tokenizer: Tokenizer, encoder: Encoder) -> bytes:
    """It cuts and pads. No file can say that a typed "[SEP]" is text, so it loses its list of special tokens."""
    copy, padding = Tokenizer.from_str(tokenizer.to_str()), encoder.model.config.pad_token_id or 0
    copy.enable_padding(pad_id=padding, pad_token=copy.id_to_token(padding))
    fields, own = json.loads(copy.to_str()), copy.get_vocab(with_added_tokens=False)
    for token in fields["added_tokens"]:
        if token["special"] and token["content"] not in own:  # It holds a number that the next added token would take.
            token["content"] = f"\U0010ffff{token['id']}"
    fields["added_tokens"] = [one for one in fields["added_tokens"] if not (one["special"] and one["content"] in own)]
    return json.dumps(fields).encode()
