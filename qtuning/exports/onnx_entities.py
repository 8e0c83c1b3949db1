"""An entity task as files that need only ONNX Runtime, `tokenizers` and numpy."""

import json
from pathlib import Path

from qtuning.exports.onnx_files import encoder_graph, tokenizer_file
from qtuning.inference.onnx.graph import FLOAT
from qtuning.models.attention.packed import CachedPrompt
from qtuning.prompts.snapshot import Snapshot
from qtuning.readouts.entities import tagging
from qtuning.readouts.entities.readout import EntityReadout

_LINES = """\
import json
import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from tagging import Decoder, split_words
from tokenizers import Tokenizer

session = onnxruntime.InferenceSession("model.onnx")
tokenizer = Tokenizer.from_file("tokenizer.json")
with open("tagging.json", encoding="utf-8") as file:
    stored = json.load(file)
decoder = Decoder(**stored["decoder"])


def entities(text):
    words, scores = split_words(text, tokenizer.encode(text), **stored["words"]), []
    for ids, spans in words.windows:
        fields = dict(input_ids=ids, attention_mask=[1] * len(ids), token_type_ids=[0] * len(ids))
        (found,) = session.run(None, {i.name: np.array([fields[i.name]], np.int64) for i in session.get_inputs()})
        scores += [found[0, first:last].mean(axis=0) for first, last in spans]
    return decoder.entities(words, np.array(scores))


texts = ["a text", "another text"]
answers = [entities(text) for text in texts]
print(answers)
"""


def onnx_usage(_snapshot: Snapshot) -> list[str]:
    """The paragraphs of the model card that say how to run the files."""
    return [
        f"```python\n{_LINES}```",
        "The graph gives each token's `scores`. `tagging.py` splits a text into words and windows, and finds the "
        "likeliest entities from the words' mean scores. Offsets count Python's characters, and the end is left out.",
    ]


def onnx_files(readout: EntityReadout, prompt: CachedPrompt, _paired: bool) -> dict[str, bytes]:
    graph, layers, outputs, *_ = encoder_graph(readout.encoder, prompt, readout.weight)
    features = graph.op("Concat", *(outputs[layer] for layer in readout.values["layers"]), axis=1)
    scores = graph.op("Gather", graph.op("MatMul", features, readout.weight.T), layers.attention.spread)
    parts = {name: readout.tensors[name].tolist() for name in ("shape_weight", "bias", "transitions")}
    words = {name: readout.values[name] for name in ("window", "subwords")}
    model = graph.model({"scores": (scores, FLOAT, ["batch", "tokens", len(readout.weight)])})
    return {
        "model.onnx": model.SerializeToString(),
        "tokenizer.json": tokenizer_file(readout.tokenizer.tokenizer, readout.encoder),
        "tagging.py": Path(tagging.__file__).read_bytes(),
        "tagging.json": json.dumps({"words": words, "decoder": {"labels": readout.labels, **parts}}).encode(),
    }
