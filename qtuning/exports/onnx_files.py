"""A task as files that need only ONNX Runtime and `tokenizers`: the model, prompt and head in one graph."""

import json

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
from qtuning.readouts.encoder.readout import EncoderReadout
from qtuning.readouts.encoder.tagger import Tagger

MOST_BYTES = 2**31 - 2**20
"""Of one protobuf message."""


def onnx_files(readout: EncoderReadout, prompt: CachedPrompt, paired: bool) -> dict[str, bytes]:
    encoder, graph = readout.encoder, Graph()
    if (
        4 * sum(tensor.numel() for tensor in (*encoder.model.parameters(), readout.head.weight, readout.head.weight))
        > MOST_BYTES
    ):
        raise OnnxError(f"{encoder.pin.id} is larger than the 2 GB that one ONNX file holds")
    names = ["input_ids", "attention_mask", *["token_type_ids"] * encoder.has_types]
    ids, mask, *types = (graph.input(name, INT, ["batch", "tokens"]) for name in names)
    attention = Attention(graph, encoder, mask, _layer_prompts(graph, prompt))
    layers, words = Layers(graph, encoder, attention), graph.op("Gather", encoder.embeddings, attention.pack(ids))
    outputs = layers.run(words, attention.pack(types[0]) if types else None)
    spans = _spans(graph, attention, ids, readout.tokenizer.tokenizer if paired else None)
    states = graph.op("LpNormalization", layers.means(outputs, spans), axis=2)
    if paired:
        whole, first, second = graph.ops(3, "Split", states, num_outputs=3)
        apart = graph.op("Mul", graph.op("Abs", graph.op("Sub", first, second)), DIFFERENCE_WEIGHT)
        states = graph.op("Concat", whole, apart, axis=2)
    model = graph.model(_answers(graph, readout, states, mask, paired))
    return {
        "model.onnx": model.SerializeToString(),
        "tokenizer.json": _tokenizer_file(readout.tokenizer.tokenizer, encoder),
    }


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


def _tokenizer_file(tokenizer: Tokenizer, encoder: Encoder) -> bytes:
    """It cuts and pads. No file can say that a typed "[SEP]" is text, so it loses its list of special tokens."""
    copy, padding = Tokenizer.from_str(tokenizer.to_str()), encoder.model.config.pad_token_id or 0
    copy.enable_padding(pad_id=padding, pad_token=copy.id_to_token(padding))
    fields, own = json.loads(copy.to_str()), copy.get_vocab(with_added_tokens=False)
    for token in fields["added_tokens"]:
        if token["special"] and token["content"] not in own:  # It holds a number that the next added token would take.
            token["content"] = f"\U0010ffff{token['id']}"
    fields["added_tokens"] = [one for one in fields["added_tokens"] if not (one["special"] and one["content"] in own)]
    return json.dumps(fields).encode()
