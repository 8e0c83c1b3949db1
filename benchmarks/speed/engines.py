"""Prediction through each engine, against the bare model, side by side in one run; and what int8 costs in accuracy.

    python -m benchmarks.speed.engines DATA speed
    python -m benchmarks.speed.engines DATA int8

All have one thread, tokenise their texts and take turns.
Times are CPU seconds, and a ratio is the median of the turns'.
"""

import argparse
import json
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks.common.data import Dataset, read_stream
from benchmarks.common.learners import Queue
from benchmarks.common.tables import RESULTS
from benchmarks.speed.training import MEASURED_TASK, memories
from qtuning.inference.engine import answering_engine, torch_engine
from qtuning.inference.responder import Responder
from qtuning.models.frozen_linear import use_onednn
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.settings import Machine
from qtuning.store.encoding import sha256
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import train

ENGINES = ("torch", "onnx", "onnx-int8")
BARE_TORCH, BARE_ONNX = "bare, torch", "bare, ONNX Runtime"
ROWS = {1: 16, 32: 64}
"""In a turn, by batch size."""


class Bench:
    def __init__(self, model: str) -> None:
        self.pin = pin_model(model)
        self.settings = new_settings(self.pin, {})
        first = torch_engine(self.pin, self.settings, Machine(device="cpu", threads=1))
        self.backbone = first.backbone
        self.engines = {
            name: answering_engine(self.pin, self.settings, Machine(engine=name, threads=1), in_torch=lambda: first)
            for name in ENGINES
        }

    def learn(self, task: Dataset, before: list[Dataset], changes: dict[str, Any]) -> dict[str, Responder]:
        settings = new_settings(self.pin, changes)
        memory = make_room(memories(Queue(self.backbone, settings), before)[-1], settings)[0]
        data = train(self.backbone, memory, Task(task.name, "classification", task.train), settings).snapshot
        return {name: engine.load(sha256(data), lambda: data) for name, engine in self.engines.items()}


class _Pooled(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        states = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        return (states * attention_mask[..., None]).sum(dim=1)


def bare(bench: Bench) -> dict[str, Callable[[list[str]], Any]]:
    """transformers' own model, and torch's export of it. A batch is sorted and halved, which spares it padding."""
    import onnxruntime

    tokenizer = AutoTokenizer.from_pretrained(bench.pin.id, revision=bench.pin.commit)
    model = _Pooled(AutoModel.from_pretrained(bench.pin.id, revision=bench.pin.commit)).eval().requires_grad_(False)

    def feeds(texts: list[str]) -> list[dict[str, np.ndarray]]:
        led = sorted((bench.settings.encoder.text_prefix + text for text in texts), key=len)
        parts = (led[start : start + 16] for start in range(0, len(led), 16))
        return [dict(tokenizer(part, padding=True, return_token_type_ids=False, return_tensors="np")) for part in parts]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        (example,) = feeds(["a", "a longer text"])
        axes = {name: {0: "batch", 1: "tokens"} for name in example}
        given = tuple(map(torch.tensor, example.values()))
        torch.onnx.export(model, given, file.name, input_names=[*example], dynamic_axes=axes, dynamo=False)
        session = onnxruntime.InferenceSession(file.name, options)
    use_onednn(model)
    return {
        BARE_TORCH: lambda texts: [model(*map(torch.tensor, feed.values())) for feed in feeds(texts)],
        BARE_ONNX: lambda texts: [session.run(None, feed) for feed in feeds(texts)],
    }


def speed(data: Path, bench: Bench, turns: int) -> dict[str, Any]:
    tasks, contenders = read_stream(data, "lifelong70", 2, 0), bare(bench)
    for use in ("start", "attend"):
        ready = bench.learn(tasks[MEASURED_TASK], tasks[:10], {"queue.use": use, "train.steps": 1})
        contenders |= {f"{name}, {len(one.prepared)} prompt tokens": one.answer for name, one in ready.items()}
    texts, draw = [text for task in tasks for text in task.held_out["text"].to_pylist()], random.Random(0)
    rates: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for batch in [*ROWS] * (turns + 1):
        asked = draw.sample(texts, ROWS[batch])
        for name, answer in contenders.items():
            started = time.process_time()
            for start in range(0, len(asked), batch):
                answer(asked[start : start + batch])
            rates[name][batch].append(len(asked) / (time.process_time() - started))

    def figures(name: str, batch: int) -> dict[str, float]:
        own = rates[name][batch][1:]
        ratios = {peer: round(median(np.divide(own, rates[peer][batch][1:])), 2) for peer in (BARE_TORCH, BARE_ONNX)}
        return {"rows_per_second": round(median(own)), **ratios}

    return {name: {batch: figures(name, batch) for batch in ROWS} for name in contenders}


def int8(data: Path, bench: Bench, _turns: int) -> dict[str, Any]:
    """Each task alone, at 5 rows a class: four of emotions and six of intents."""
    tasks, scores = read_stream(data, "lifelong70", 5, 0), {}
    for task in [task for task in tasks if "emotion" in task.name][:4] + tasks[:6]:
        ready, truth = bench.learn(task, [], {}), task.held_out["label"].to_pylist()
        given = {name: ready[name].answer(task.held_out["text"]) for name in ENGINES[1:]}
        scores[task.name] = {
            name: round(fmean(one["label"] == label for one, label in zip(answers, truth, strict=True)), 4)
            for name, answers in given.items()
        }
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds lifelong70/")
    parser.add_argument("measures", nargs="+", choices=["speed", "int8"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--results", type=Path, default=RESULTS, help="a folder")
    args = parser.parse_args()
    bench = Bench(args.model)
    for measure in args.measures:
        found = {"speed": speed, "int8": int8}[measure](args.data, bench, args.turns)
        text = json.dumps({"model": args.model, "found": found})
        (args.results / f"engines-{measure}.json").write_text(text + "\n")
        print(text, flush=True)


if __name__ == "__main__":
    main()
