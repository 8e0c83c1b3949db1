"""The one graph that serves every task of a model. Prompts are its inputs, and it also makes their keys and values."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.external_data_helper import set_external_data

from qtuning.inference.onnx.attention import Attention, LayerPrompt
from qtuning.inference.onnx.graph import FLOAT, INT, Graph, Shape
from qtuning.inference.onnx.layers import Fork, Layers
from qtuning.inference.onnx.session import GRAPH, WEIGHTS, Session
from qtuning.inference.onnx.support import OnnxError
from qtuning.models.encoder import Encoder
from qtuning.models.shared_layers import shared_layers
from qtuning.models.tokens.text import Text
from qtuning.prompts.prompt import Prompt

TOLERANCE = {False: 2e-5, True: 0.1}
"""The largest allowed difference between the graph's pooled states and torch's, without int8 and with it."""


def write_graph(encoder: Encoder, int8: bool, folder: Path) -> None:
    """Writes the graph and checks it against torch, since a model's config can ask for what no layer here does."""
    _save(_model(encoder, int8), folder)
    session, draw = Session(folder, threads=1), torch.Generator().manual_seed(0)
    ids = torch.randint(len(encoder.embeddings), (24,), generator=draw).tolist()
    depth = torch.randn(encoder.layers, 2, encoder.width, generator=draw) / 10
    rows, attention_bias = (
        encoder.embeddings[ids[:2]].cpu(),
        torch.randn(encoder.layers, encoder.heads, 2, generator=draw),
    )
    texts = [Text(ids[:length], [0] * length) for length in (24, 5)]
    prepared = encoder.prepare(Prompt(rows, attention_bias, depth).to(encoder.device))
    with torch.no_grad():
        expected = encoder.pooled([prepared] * 2, texts).cpu().numpy()
    found = session.read([session.prepare(rows.numpy(), attention_bias.numpy(), depth.numpy())] * 2, texts)
    if not (gap := np.abs(np.stack(found) - expected).max()) <= TOLERANCE[int8]:
        raise OnnxError(f"the graph of {encoder.pin.id} differs from torch by {gap:.1g}")


def _save(model: onnx.ModelProto, folder: Path) -> None:
    """Puts the large tensors in a file of their own.

    onnx's `save_as_external_data` would refuse that file's name if anything in the working directory has it.
    """
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) >= 1024:
            set_external_data(tensor, WEIGHTS)
    onnx.save(model, folder / GRAPH)


def _model(encoder: Encoder, int8: bool) -> onnx.ModelProto:
    graph, heads, width = Graph(), encoder.heads, encoder.width
    op, size, numbers = graph.op, width // heads, range(encoder.layers)
    shapes: dict[str, Shape] = {"keys": (size, None), "values": (None, size), "gates": (1, None)}
    first = shared_layers(encoder.layers)
    spacing, depth = graph.input("spacing", INT, []), graph.input("depth", FLOAT, [encoder.layers, "deepened", width])

    def attention(part: str, served: range) -> Attention:
        inputs = {
            n: [graph.input(f"{name}{n}", FLOAT, [heads, f"{part}_prompts", *shape]) for name, shape in shapes.items()]
            for n in served
        }
        mask = graph.input(f"{part}_mask", INT, [f"{part}_texts", f"{part}_longest"])
        return Attention(graph, encoder, mask, {n: LayerPrompt(*own) for n, own in inputs.items()}, spacing)

    late = attention("late", range(first, encoder.layers))
    early = attention("early", range(first)) if first else late
    fork = Fork(first, graph.input("sources", INT, ["tokens"]), late)
    layers = Layers(graph, encoder, early, int8, lambda n, states: op("Add", states, op("Gather", depth, n)), fork)
    words = op("Gather", encoder.embeddings, graph.input("ids", INT, ["words"]))
    embedded = op("Concat", graph.input("rows", FLOAT, ["soft", width]), words, axis=0)
    types = graph.input("types", INT, ["distinct_tokens"])
    outputs = layers.run(embedded, types if encoder.has_types else None)
    means = layers.means(outputs, graph.input("spans", FLOAT, ["spans", "tokens"]))
    own = {
        f"own_{name}{n}": (value, FLOAT, [heads, None, None, size])
        for n in numbers
        for name, value in zip(("keys", "values"), (early.seen | late.seen)[n], strict=True)
    }
    return graph.model({"means": (means, FLOAT, ["spans", encoder.layers, width]), **own})
