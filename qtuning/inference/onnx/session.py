"""Runs the shared graph in ONNX Runtime. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from pathlib import Path

import numpy as np

from qtuning.models.families import DIFFERENCE_WEIGHT
from qtuning.models.shared_layers import is_late, shared_layers
from qtuning.models.tokens.text import Text

GRAPH, WEIGHTS = "model.onnx", "weights"
SHUT = -1e9
"""An attention score that gives a weight of 0."""


@dataclass(frozen=True, eq=False)
class ReadyPrompt:
    """A prompt's keys, values and attention bias, shaped as in `LayerPrompt` with a leading axis of layers."""

    keys: np.ndarray
    values: np.ndarray
    attention_bias: np.ndarray
    late: bool = False
    """Whether it is hidden from the shared layers."""

    def __len__(self) -> int:
        return self.attention_bias.shape[-1]


class Session:
    """The shared graph, loaded in ONNX Runtime. Threads may share it."""

    def __init__(self, folder: Path, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_mem_pattern = False  # It would keep a plan for every shape that it has met.
        self.runtime = onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])
        shapes = {one.name: one.shape for one in self.runtime.get_inputs()}
        (self.layers, _, self.width), (heads, _, size, _) = shapes["depth"], shapes["keys0"]
        self.shared = shared_layers(self.layers)
        empty = np.zeros((self.layers, heads, 1, 1, size), np.float32)
        self.no_prompt = ReadyPrompt(empty.swapaxes(3, 4), empty, np.full_like(empty[..., :1], SHUT), bool(self.shared))
        self.unchanged = {"rows": empty.reshape(-1, self.width)[:0], "depth": empty.reshape(self.layers, 1, -1)}

    def prepare(self, rows: np.ndarray, attention_bias: np.ndarray | None, depth: np.ndarray | None) -> ReadyPrompt:
        """Computes a prompt's keys and values. Its tokens go through the model alone, all at the first position."""
        feed = self._feed([self.no_prompt], [Text([0] * len(rows), [0] * len(rows))])
        feed |= {"rows": rows, "ids": feed["ids"][:0], "spacing": np.array(0)} | (
            {} if depth is None else {"depth": depth}
        )
        found = self.runtime.run([f"own_{part}{n}" for part in ("keys", "values") for n in range(self.layers)], feed)
        keys, values = np.split(np.stack(found), 2)
        if attention_bias is None:
            attention_bias = np.zeros((self.layers, keys.shape[1], len(rows)), np.float32)
        bias = attention_bias[:, :, None, None].copy()
        return ReadyPrompt(keys.swapaxes(3, 4).copy(), values.copy(), bias, is_late(bias))

    def read(self, prompts: Sequence[ReadyPrompt], texts: Sequence[Text]) -> list[np.ndarray]:
        """As `Encoder.read`."""
        (means,) = self.runtime.run(["means"], self._feed(prompts, texts))
        wholes, found, start = means[: len(texts)], [], len(texts)
        for text, whole in zip(texts, wholes / _lengths(wholes), strict=True):
            own = means[start : start + len(_parts(text))]
            start += len(own)
            if text.spans:
                found.append(own)
            elif text.second:
                first, second = own / _lengths(own)
                found.append(np.concatenate([whole, DIFFERENCE_WEIGHT * np.abs(first - second)], axis=1))
            else:
                found.append(whole)
        return found

    def _feed(self, prompts: Sequence[ReadyPrompt], texts: Sequence[Text]) -> dict[str, np.ndarray]:
        """If all prompts are late, the shared layers get each distinct text once, and no prompt."""
        late = all(prompt.late for prompt in prompts)
        keys = [text.key if late else row for row, text in enumerate(texts)]
        distinct = dict(zip(keys, texts, strict=True))
        starts = dict(zip(distinct, accumulate((len(text.ids) for text in distinct.values()), initial=0), strict=False))
        sources = (range(starts[key], starts[key] + len(distinct[key].ids)) for key in keys)
        feed = {
            "ids": np.fromiter(chain.from_iterable(text.ids for text in distinct.values()), np.int64),
            "types": np.fromiter(chain.from_iterable(text.types for text in distinct.values()), np.int64),
            "sources": np.fromiter(chain.from_iterable(sources), np.int64),
            "late_mask": _mask(texts),
            "spans": _span_shares(texts),
            "spacing": np.array(1),
            **self.unchanged,
        }
        if self.shared:
            feed["early_mask"] = _mask([*distinct.values()])
        feed |= _prompt_inputs([self.no_prompt] if late else prompts, range(self.shared))
        return feed | _prompt_inputs(prompts, range(self.shared, self.layers))


def _lengths(states: np.ndarray) -> np.ndarray:
    return np.linalg.norm(states, axis=-1, keepdims=True).clip(min=1e-12)


def _mask(texts: Sequence[Text]) -> np.ndarray:
    lengths = np.array([len(text.ids) for text in texts])
    return (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)


def _parts(text: Text) -> Sequence[tuple[int, int]]:
    """The spans that are pooled besides the whole text."""
    return text.spans or text.pooled_spans()[1:]


def _span_shares(texts: Sequence[Text]) -> np.ndarray:
    """[spans, tokens]: each token's share of each mean. The whole texts come first, and then their parts."""
    edges = list(accumulate((len(text.ids) for text in texts), initial=0))
    parts = [(at + start, at + end) for at, text in zip(edges, texts, strict=False) for start, end in _parts(text)]
    starts, ends = np.array([*pairwise(edges), *parts]).T[:, :, None]
    places = np.arange(edges[-1])
    return (((starts <= places) & (places < ends)) / (ends - starts)).astype(np.float32)


def _prompt_inputs(prompts: Sequence[ReadyPrompt], layers: range) -> dict[str, np.ndarray]:
    """For these layers, the one prompt of all texts, or each text's side by side."""
    if all(prompt is prompts[0] for prompt in prompts):
        prompts = prompts[:1]
    rows, inputs = max(map(len, prompts)), dict[str, np.ndarray]()
    prompts = [prompt if len(prompt) == rows else _padded(prompt, rows) for prompt in prompts]
    for name, field in (("keys", "keys"), ("values", "values"), ("gates", "attention_bias")):
        parts = [getattr(prompt, field)[layers.start : layers.stop] for prompt in prompts]
        stacked = np.concatenate(parts, axis=2) if parts[1:] else parts[0]
        inputs.update(zip((f"{name}{layer}" for layer in layers), stacked, strict=True))
    return inputs


def _padded(prompt: ReadyPrompt, rows: int) -> ReadyPrompt:
    """Padded with prompt tokens that get no attention."""
    front, more = [(0, 0)] * 3, (0, rows - len(prompt))
    keys, values = np.pad(prompt.keys, [*front, (0, 0), more]), np.pad(prompt.values, [*front, more, (0, 0)])
    return ReadyPrompt(keys, values, np.pad(prompt.attention_bias, [*front, (0, 0), more], constant_values=SHUT))
