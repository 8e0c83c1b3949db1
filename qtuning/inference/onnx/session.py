"""Runs the shared graph in ONNX Runtime. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qtuning.models.families import DIFFERENCE_WEIGHT

GRAPH, WEIGHTS = "model.onnx", "weights"
SHUT = -1e9
"""A score that gets no attention."""


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    second: int = 0
    """Where the second text of a pair begins. 0 for a single text."""


@dataclass(frozen=True, eq=False)
class ReadyPrompt:
    """As `LayerPrompt` for one text, with the layers in front."""

    keys: np.ndarray
    values: np.ndarray
    attention_bias: np.ndarray

    def __len__(self) -> int:
        return self.attention_bias.shape[-1]


class Session:
    """Threads may share it."""

    def __init__(self, folder: Path, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_mem_pattern = False  # It would keep a plan for every shape that it has met.
        self.runtime = onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])
        shapes = {one.name: one.shape for one in self.runtime.get_inputs()}
        (self.layers, _, self.width), (heads, _, size, _) = shapes["depth"], shapes["keys0"]
        self.names = {part: [f"{part}{n}" for n in range(self.layers)] for part in ("keys", "values", "gates")}
        empty = np.zeros((self.layers, heads, 1, 1, size), np.float32)
        self.no_prompt = ReadyPrompt(empty.swapaxes(3, 4), empty, np.full_like(empty[..., :1], SHUT))
        self.unchanged = {"rows": empty.reshape(-1, self.width)[:0], "depth": empty.reshape(self.layers, 1, -1)}

    def prepare(self, rows: np.ndarray, attention_bias: np.ndarray | None, depth: np.ndarray | None) -> ReadyPrompt:
        """The rows go through the model on their own, all at the first position."""
        feed = self._feed([self.no_prompt], [Tokens([0] * len(rows), [0] * len(rows))])
        feed |= {"rows": rows, "ids": feed["ids"][:0], "spacing": np.array(0)} | (
            {} if depth is None else {"depth": depth}
        )
        found = self.runtime.run([f"own_{name}" for name in (*self.names["keys"], *self.names["values"])], feed)
        keys, values = np.split(np.stack(found), 2)
        if attention_bias is None:
            attention_bias = np.zeros((self.layers, keys.shape[1], len(rows)), np.float32)
        return ReadyPrompt(keys.swapaxes(3, 4).copy(), values.copy(), attention_bias[:, :, None, None].copy())

    def pooled(self, prompts: Sequence[ReadyPrompt], texts: Sequence[Tokens]) -> np.ndarray:
        """As `Encoder.pooled`."""
        (pooled,) = self.runtime.run(["pooled"], self._feed(prompts, texts))
        if len(pooled) == len(texts):
            return pooled
        whole, first, second = np.split(pooled, 3)
        return np.concatenate([whole, DIFFERENCE_WEIGHT * np.abs(first - second)], axis=2)

    def _feed(self, prompts: Sequence[ReadyPrompt], texts: Sequence[Tokens]) -> dict[str, np.ndarray]:
        lengths, seconds = np.array([(len(text.ids), text.second) for text in texts]).T
        mask = np.arange(lengths.max()) < lengths[:, None]
        owners, places = mask.nonzero()
        stretches = owners == np.arange(len(texts))[:, None]
        if seconds.any():
            first = places < seconds[:, None]
            stretches = np.concatenate([stretches, stretches & first, stretches & ~first])
        feed = {
            "ids": np.fromiter(chain.from_iterable(text.ids for text in texts), np.int64),
            "types": np.fromiter(chain.from_iterable(text.types for text in texts), np.int64),
            "mask": mask.astype(np.int64),
            "stretches": stretches.astype(np.float32),
            "spacing": np.array(1),
            **self.unchanged,
        }
        prompt = prompts[0] if all(prompt is prompts[0] for prompt in prompts) else _side_by_side(prompts)
        for part, names in self.names.items():
            feed.update(zip(names, getattr(prompt, part), strict=True))
        return feed


def _side_by_side(prompts: Sequence[ReadyPrompt]) -> ReadyPrompt:
    rows = max(map(len, prompts))
    prompts = [prompt if len(prompt) == rows else _padded(prompt, rows) for prompt in prompts]
    parts = zip(*(vars(prompt).values() for prompt in prompts), strict=True)
    return ReadyPrompt(*(np.concatenate(part, axis=2) for part in parts))


def _padded(prompt: ReadyPrompt, rows: int) -> ReadyPrompt:
    """Padded with prompt tokens that get no attention."""
    front, more = [(0, 0)] * 3, (0, rows - len(prompt))
    keys, values = np.pad(prompt.keys, [*front, (0, 0), more]), np.pad(prompt.values, [*front, more, (0, 0)])
    return ReadyPrompt(keys, values, np.pad(prompt.attention_bias, [*front, (0, 0), more], constant_values=SHUT))
