"""The one graph that serves every task of a model. Prompts are its inputs, and it also makes their keys and values."""

from pathlib import Path

import numpy as np
import onnx
import torch

from qtuning.inference.onnx.attention import Attention, LayerPrompt
from qtuning.inference.onnx.graph import FLOAT, INT, Graph
from qtuning.inference.onnx.layers import Layers
from qtuning.inference.onnx.session import GRAPH, WEIGHTS, Session, Tokens
from qtuning.inference.onnx.support import OnnxError
from qtuning.models.encoder import Encoder, Text
from qtuning.prompts.prompt import Prompt

TOLERANCE = {False: 2e-5, True: 0.1}
"""Between its pooled states and torch's, without int8 and with it."""


def write_graph(encoder: Encoder, int8: bool, folder: Path) -> None:
    """It is held to torch before anything may use it, since a model's config can ask for what no layer here does."""
    onnx.save(_model(encoder, int8), folder / GRAPH, save_as_external_data=True, location=WEIGHTS)
    session, draw = Session(folder, threads=1), torch.Generator().manual_seed(0)
    ids = torch.randint(len(encoder.embeddings), (24,), generator=draw).tolist()
    depth = torch.randn(encoder.layers, 2, encoder.width, generator=draw) / 10
    rows, attention_bias = (
        encoder.embeddings[ids[:2]].cpu(),
        torch.randn(encoder.layers, encoder.heads, 2, generator=draw),
    )
    texts = [Tokens(ids[:length], [0] * length) for length in (24, 5)]
    prepared = encoder.prepare(Prompt(rows, attention_bias, depth).to(encoder.device))
    with torch.no_grad():
        expected = encoder.pooled([prepared] * 2, [Text(text.ids, text.types, None) for text in texts]).cpu().numpy()
    found = session.pooled([session.prepare(rows.numpy(), attention_bias.numpy(), depth.numpy())] * 2, texts)
    if not (gap := np.abs(found - expected).max()) <= TOLERANCE[int8]:
        raise OnnxError(f"the graph of {encoder.pin.id} differs from torch by {gap:.1g}")


def _model(encoder: Encoder, int8: bool) -> onnx.ModelProto:
    graph, heads, width = Graph(), encoder.heads, encoder.width
    op, size, numbers = graph.op, width // heads, range(encoder.layers)
    shapes = {"keys": (size, "rows"), "values": ("rows", size), "gates": (1, "rows")}
    prompts = [
        LayerPrompt(*(graph.input(f"{name}{n}", FLOAT, [heads, "prompts", *shape]) for name, shape in shapes.items()))
        for n in numbers
    ]
    mask, spacing = graph.input("mask", INT, ["texts", "longest"]), graph.input("spacing", INT, [])
    depth = graph.input("depth", FLOAT, [encoder.layers, "deepened", width])
    attention = Attention(graph, encoder, mask, prompts, spacing)
    layers = Layers(graph, encoder, attention, int8, lambda n, states: op("Add", states, op("Gather", depth, n)))
    words = op("Gather", encoder.embeddings, graph.input("ids", INT, ["words"]))
    embedded = op("Concat", graph.input("rows", FLOAT, ["soft", width]), words, axis=0)
    types = graph.input("types", INT, ["tokens"])
    outputs = layers.run(embedded, types if encoder.has_types else None)
    pooled = layers.pooled(outputs, graph.input("stretches", FLOAT, ["stretches", "tokens"]))
    own = {
        f"own_{name}{n}": (value, FLOAT, [heads, "texts", "longest", size])
        for n in numbers
        for name, value in zip(("keys", "values"), attention.seen[n], strict=True)
    }
    return graph.model({"pooled": (pooled, FLOAT, ["stretches", encoder.layers, width]), **own})
