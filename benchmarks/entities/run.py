"""Entity tasks: accuracy beside two peers, what earlier tasks add, and what a task costs.

    python -m benchmarks.entities.run DATA [snips transfer prompts cost lora]

DATA holds `entities/snips7` and `entities/home8`. Peers are tuned on the rows in `tuning/`, as our defaults were.
"""

import json
import random
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import fmean, median

import pyarrow as pa
import torch

from benchmarks.common.results import Results, run_parts
from benchmarks.common.tables import RESULTS, points, table
from benchmarks.entities.peers import Predictor, Rows, lora, word_crf
from qtuning.inference.answerer import Answerer
from qtuning.inference.engine import answering_engine
from qtuning.metrics.scores import micro_f1
from qtuning.models.loader import load_backbone
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.settings import Machine
from qtuning.tasks.labels import schema_of
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import Trained, train

DRAWS = range(3)
LORA_RATES, CRF_PENALTIES = (1e-3, 3e-3, 6e-3), list(product((0, 0.02, 0.1), (0.003, 0.03, 0.3)))


class Benchmark:
    def __init__(self, data: Path, results: Results) -> None:
        self.data, self.results, self.pin = data / "entities", results, pin_model(DEFAULT_MODEL)
        self.settings = new_settings(self.pin, {})
        self.backbone = load_backbone(self.pin, self.settings, Machine(device="cpu", threads=1))
        self.memory_before = cache(self._memory_before)

    def tasks(self, stream: str) -> list[str]:
        return sorted(path.name for path in (self.data / stream).glob("[0-9]*"))

    def rows(self, stream: str, task: str, split: str) -> Rows:
        path = f"tuning/{task}" if split == "tuning" else f"{task}/{split}"
        return [json.loads(line) for line in (self.data / stream / f"{path}.jsonl").read_bytes().splitlines()]

    def drawn(self, stream: str, task: str, size: int, draw: int) -> Rows:
        """A task has just 70 training rows, so further draws of that size also take from its tuning rows."""
        rows = self.rows(stream, task, "train")
        if size < len(rows) or not draw:
            return rows[20 * draw :][:size]
        return random.Random(draw).sample(rows + self.rows(stream, task, "tuning"), size)

    def learn(self, name: str, rows: Rows, memory: bytes | None = None, **changes: object) -> Trained:
        task = Task(name, "entities", pa.Table.from_pylist(rows, schema_of(("text", "entities"))))
        return train(self.backbone, make_room(memory, self.settings)[0], task, new_settings(self.pin, changes))

    def ours(self, rows: Rows, memory: bytes | None = None, **changes: object) -> Predictor:
        snapshot = self.learn("task", rows, memory, **changes).snapshot
        return lambda texts: Answerer(self.backbone, snapshot).predicted(pa.table({"text": texts}))

    def _memory_before(self, stream: str, place: int) -> bytes | None:
        """After the earlier tasks of the stream, each with its 70 rows."""
        if not place:
            return None
        task = self.tasks(stream)[place - 1]
        return self.learn(task, self.rows(stream, task, "train"), self.memory_before(stream, place - 1)).memory

    def score(self, learner: str, fit: Callable[[Rows], Predictor], *key: object, split: str = "test") -> float:
        stream, task, size, draw = key

        def measure() -> dict:
            torch.manual_seed(draw)
            predict, test = fit(self.drawn(*key)), self.rows(stream, task, split)
            truths, found = [row["entities"] for row in test], predict([row["text"] for row in test])
            slots = [
                micro_f1(*([[one for one in own if one["label"] == label] for own in side] for side in (truths, found)))
                for label in {one["label"] for truth in truths for one in truth}
            ]
            return {"micro_f1": round(micro_f1(truths, found), 4), "slot_f1": round(fmean(slots), 4)}

        fields = {"learner": learner, "stream": stream, "task": task, "rows": size, "draw": draw, "split": split}
        return self.results.run(measure, **fields)["micro_f1"]

    def cases(self, stream: str, size: int, first: int = 0) -> Iterator[tuple[str, str, int, int]]:
        return ((stream, task, size, draw) for draw in DRAWS for task in self.tasks(stream)[first:])

    def tuned(
        self, name: str, variants: dict[str, Callable[[Rows], Predictor]], tasks: list[str], *cases: tuple
    ) -> None:
        """Runs the variant that is best on these tasks' tuning rows."""
        stream, _, size, _ = cases[0]
        scores = {
            label: fmean(self.score(f"{name}@{label}", fit, stream, task, size, 0, split="tuning") for task in tasks)
            for label, fit in variants.items()
        }
        for case in cases:
            self.score(name, variants[max(scores, key=scores.get)], *case)

    def snips(self) -> None:
        for case in self.cases("snips7", 70):
            self.score("alone", self.ours, *case)
        crfs = {f"{l1},{l2}": partial(word_crf, l1=l1, l2=l2) for l1, l2 in CRF_PENALTIES}
        for stream, size, first in (("snips7", 70, 0), ("home8", 10, 1), ("home8", 20, 1)):
            self.tuned("crf", crfs, self.tasks(stream), *self.cases(stream, size, first))

    def transfer(self) -> None:
        for case in (*self.cases("home8", 10, 1), *self.cases("home8", 20, 1), *self.cases("snips7", 70)):
            memory = partial(self.memory_before, case[0], self.tasks(case[0]).index(case[1]))
            self.score("alone", self.ours, *case)
            self.score("stream", lambda rows, memory=memory: self.ours(rows, memory()), *case)

    def prompts(self) -> None:
        for stream, size in (("snips7", 70), ("home8", 20)):
            for task in self.tasks(stream):
                self.score("alone", self.ours, stream, task, size, 0, split="tuning")
                self.score("prompt", partial(self.ours, **{"train.steps": 16}), stream, task, size, 0, split="tuning")

    def _lora(self, rate: float, *, bfloat16: bool = True) -> Callable[[Rows], Predictor]:
        return partial(lora, model_id=DEFAULT_MODEL, prefix="query: ", rate=rate, bfloat16=bfloat16)

    def lora(self) -> None:
        variants = {str(rate): self._lora(rate) for rate in LORA_RATES}
        self.tuned("lora", variants, self.tasks("snips7")[1:3], *self.cases("snips7", 70))

    def cost(self) -> None:
        rows, texts = self.drawn("snips7", "1_GetWeather", 70, 0), self.rows("snips7", "1_GetWeather", "test")

        def training() -> dict:
            return {"ratio": seconds(self.ours, rows) / seconds(self._lora(LORA_RATES[1], bfloat16=False), rows)}

        def answering(engine: str) -> dict:
            labelled = pa.table({"text": [row["text"] for row in rows], "label": [f"l{n % 7}" for n in range(70)]})
            label_task = train(
                self.backbone, None, Task("", "classification", labelled), new_settings(self.pin, {"train.steps": 1})
            )
            ready = answering_engine(self.pin, self.settings, Machine(engine=engine, device="cpu", threads=1))
            sides = [
                ready.load(str(n), lambda one=one: one.snapshot)
                for n, one in enumerate((self.learn("", rows), label_task))
            ]
            turns = [[seconds(side.answer, [row["text"] for row in texts]) for side in sides] for _ in range(7)]
            return {"ratio": median(entities / labels for entities, labels in turns)}

        def long_stream() -> dict:
            """Each task has labels of its own, so that the memory fills."""
            memories, own = [None], self.drawn("home8", "1_calendar", 5, 0)
            for number in range(69):
                task = self.drawn("home8", self.tasks("home8")[number % 8], 60, 0)[number % 11 * 5 :][:8]
                named = [
                    r | {"entities": [e | {"label": f"{e['label']}{number}"} for e in r["entities"]]} for r in task
                ]
                memories.append(
                    self.learn(
                        f"task{number:02}", named * any(r["entities"] for r in named) or own, memories[-1]
                    ).memory
                )
            turns = [[seconds(self.learn, "last", rows, memories[n]) for n in (69, 10)] for _ in range(3)]
            sizes = [len(self.learn("last", own, memories[n]).memory) for n in (69, 10)]
            return {"ratio": median(late / early for late, early in turns), "memory": sizes[0] / sizes[1]}

        self.results.run(training, cost="Training a task, over LoRA's time")
        for engine in ("onnx", "torch"):
            self.results.run(partial(answering, engine), cost=f"Answering with {engine}, over a task with labels")
        self.results.run(long_stream, cost="Training task 70, over task 11")


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def tables(results: Results) -> str:
    def cell(learner: str, stream: str, size: int, measure: str = "micro_f1", split: str = "test") -> str:
        draws = [results.where(learner=learner, stream=stream, rows=size, draw=draw, split=split) for draw in DRAWS]
        return points([fmean(row[measure] for row in rows) for rows in draws if rows])

    columns = [("snips7", 70), ("snips7", 70, "slot_f1"), ("home8", 10), ("home8", 20)]
    names = {
        "stream": "qtuning",
        "alone": "qtuning, each task alone",
        "lora": "PEFT LoRA",
        "crf": "CRF on word features",
    }
    header = ["Micro-F1, %", "snips7, 70 rows", "The same, mean F1 by slot", "home8, 10 rows", "home8, 20 rows"]
    accuracy = table(
        header, ([name, *(cell(learner, *column) for column in columns)] for learner, name in names.items())
    )
    sizes = (("snips7", 70), ("home8", 20))
    prompts = [[name, *(cell(name, *size, split="tuning") for size in sizes)] for name in ("alone", "prompt")]
    costs = [[row["cost"], f"{row['ratio']:.2f}"] for row in results.rows if "cost" in row]
    costs += [["Its memory, over task 11's", f"{row['memory']:.2f}"] for row in results.rows if "memory" in row]
    return "\n\n".join([accuracy, table(["Tuning rows", "snips7", "home8"], prompts), table(["Cost", "Ratio"], costs)])


if __name__ == "__main__":
    parts = ["snips", "transfer", "prompts", "cost", "lora"]
    print(tables(run_parts(__doc__, Benchmark, parts, RESULTS / "entities.jsonl")))
