"""How the cost of learning a task grows with its labels, at 5 rows each. Each size has a process of its own.

    python -m benchmarks.speed.labels DATA --labels 20 200 2000

A label is a pair of CLINC150's intents, and a text a few words of one of each. The cost is that of training,
and of scoring a test row for each label. Memory is what the process's peak grows by, once the model is loaded.
"""

import argparse
import json
import random
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import permutations
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa

from benchmarks.common.data import read_rows
from benchmarks.common.tables import RESULTS
from qtuning.inference.answerer import Answerer
from qtuning.models.loader import load_backbone
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.settings import Machine
from qtuning.training.task import Task
from qtuning.training.train import train

ROWS, WORDS = 5, 3


def tables(data: Path, labels: int) -> list[pa.Table]:
    draw, texts = random.Random(0), {}
    for row in read_rows(data / "intents/clinc150/train.jsonl"):
        texts.setdefault(row["label"], []).append(" ".join(row["text"].split()[-WORDS:]))
    pairs = draw.sample(list(permutations(texts, 2)), labels)
    return [
        pa.Table.from_pylist(
            [{"text": " ".join(draw.choice(texts[one]) for one in pair), "label": " ".join(pair)} for pair in pairs * n]
        )
        for n in (ROWS, 1)
    ]


def measure(data: Path, model: str, labels: int) -> dict[str, float]:
    pin, (rows, test) = pin_model(model), tables(data, labels)
    settings = new_settings(pin, {})
    backbone = load_backbone(pin, settings, Machine(device="cpu", threads=1))
    loaded, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    snapshot = train(backbone, None, Task("task", "classification", rows), settings).snapshot
    scores = Answerer(backbone, snapshot).score(test)
    return {
        "labels": labels,
        "seconds": round(time.process_time() - started, 1),
        "added_mib": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - loaded) // 1024,
        "snapshot_bytes": len(snapshot),
        "scores_bytes": len(scores.model_dump_json()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds intents/")
    parser.add_argument("--labels", nargs="+", type=int, default=[20, 200, 2000])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--results", type=Path, default=RESULTS / "labels.jsonl")
    args = parser.parse_args()
    with ProcessPoolExecutor(1, mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
        found = [pool.submit(measure, args.data, args.model, labels).result() for labels in args.labels]
    args.results.write_text(lines := "".join(json.dumps(one) + "\n" for one in found))
    print(lines, end="")


if __name__ == "__main__":
    main()
