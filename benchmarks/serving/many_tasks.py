"""What many tasks cost on one encoder: ten asked about one text, mixed traffic, and the same through the server.

    python -m benchmarks.serving.many_tasks DATA [--stream FOLDER]

DATA holds `lifelong70/`. Times are CPU seconds, the server's of all its threads. The contenders take turns, and a ratio
is the median of the turns'.
"""

import argparse
import json
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common.data import read_stream
from benchmarks.common.tables import RESULTS
from benchmarks.serving.load import CLIENTS, serving
from benchmarks.serving.peers import unprompted
from benchmarks.serving.stream import build
from qtuning.inference.responder import Responder, answer_mixed
from qtuning.workspace.workspace import Workspace

TASKS, TEXTS, REQUESTS = 10, 6, 96


def seconds(work: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> float:
    started = clock()
    work()
    return clock() - started


def ask_each(responders: list[Responder], texts: list[str]) -> None:
    for text in texts:
        answer_mixed([(responder, text, None) for responder in responders])


def in_batches(answer: Callable[[list[Any]], Any], requests: list[Any]) -> None:
    for start in range(0, len(requests), CLIENTS):
        answer(requests[start : start + CLIENTS])


def measure(folder: Path, texts: dict[str, list[str]], turns: int) -> dict[str, float]:
    """The first turn warms every contender up, and does not count."""
    workspace, draw, ratios = Workspace.open(folder), random.Random(0), defaultdict(list)
    head = workspace.head()
    engines = {
        name: {task.task: load(head, task.snapshot) for task in head.live}
        for name, load in (("torch", workspace.answerer), ("ONNX Runtime", workspace.responder))
    }
    served = engines["ONNX Runtime"]
    with serving(folder) as server:
        for _ in range(turns + 1):
            requests = [(name, draw.choice(texts[name])) for name in draw.choices(list(texts), k=REQUESTS)]
            asked = [text for _, text in requests[:TEXTS]]
            for engine, ready in engines.items():
                many = list(ready.values())
                one, all_tasks = (seconds(partial(ask_each, own, asked)) for own in (many[:1], many))
                ratios[f"Ten tasks on one text, over one task, in {engine}"].append(all_tasks / one)
            bare = seconds(partial(in_batches, partial(unprompted, next(iter(served.values()))), requests))
            mixed = seconds(partial(in_batches, answer_mixed, [(served[name], text, None) for name, text in requests]))
            http = seconds(partial(server.load, requests, CLIENTS), partial(server.metric, "process_cpu_seconds_total"))
            ratios["Rate of mixed batches, over the bare model's"].append(bare / mixed)
            ratios["Rate of the server, over the bare model's"].append(bare / http)
    return {name: round(median(own[1:]), 2) for name, own in ratios.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--stream", type=Path, help="keep the stream here, so that later runs need not train")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--results", type=Path, default=RESULTS / "many_tasks.json")
    args = parser.parse_args()
    tasks = read_stream(args.data, "lifelong70", rows_per_class=4, order=0)[:TASKS]
    with tempfile.TemporaryDirectory() as scratch:
        build(folder := args.stream or Path(scratch) / "stream", tasks)
        found = measure(folder, {task.name: task.held_out["text"].to_pylist() for task in tasks}, args.turns)
    args.results.write_text(json.dumps(found) + "\n")
    print(found)


if __name__ == "__main__":
    main()
