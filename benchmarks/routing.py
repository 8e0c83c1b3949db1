"""How often `route` finds the task on lifelong70, and what that costs.

    python -m benchmarks.routing DATA STREAM [--split validation]

DATA holds `lifelong70/` and `intents/`. STREAM is a folder for the stream, from which a later run goes on. Routing
reads no prompt, so the tasks get no updates. A null answer counts as wrong. The cost is the CPU time of one routed text
over that of the same text with its task, in turns.
"""

import argparse
import json
import random
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median

from benchmarks.streams import read_rows
from benchmarks.tables import RESULTS
from qtuning import Stream
from qtuning.inference.embedding import HashedWords
from qtuning.inference.responder import answer_mixed
from qtuning.operations.ingest.ingestion import Ingestion
from qtuning.operations.routing import Routing
from qtuning.workspace.workspace import Workspace

QUICK = {"train.steps": 0, "prompt.warm_start": False, "evaluation.budget": 0, "device": "cpu"}
OFF_TOPIC = {"validation": "intents/tuning/clinc150_off_topic.jsonl", "test": "intents/off_topic/clinc150.jsonl"}
TIMED_TEXTS = 100


def build(folder: Path, tasks: list[Path], seconds: float) -> bool:
    """Returns whether all tasks are learned. Five validation rows stand in for the test rows, which stay unseen."""
    if not folder.exists():
        Stream.init(folder, settings=QUICK)
    stream, ingestion, end = Stream(folder), Ingestion(Workspace.open(folder)), time.monotonic() + seconds
    for task in (task for task in tasks if task.name not in stream.status().tasks):
        if time.monotonic() > end:
            return False
        stream.add(
            task.name, {"train": read_rows(task / "train.jsonl"), "test": read_rows(task / "validation.jsonl")[:5]}
        )
        ingestion.drain()
    return True


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(workspace: Workspace, tasks: list[Path], split: str, off_topic: list[str], words: bool) -> dict[str, float]:
    """On the revision that has just these tasks."""
    revision = workspace.at(len(tasks))
    routing = Routing(workspace, workspace.answering(revision), revision.state.settings)
    if words:
        routing.embed = HashedWords()
    first = cpu_seconds(lambda: routing.routers(revision.live))
    rows = [(row["text"], task.name) for task in tasks for row in read_rows(task / f"{split}.jsonl")]
    found = routing.route(revision.live, [(text, None) for text, _ in rows])
    ratios = []
    for text, task in random.Random(0).sample(rows, min(TIMED_TEXTS, len(rows))):
        responder = workspace.responder(revision, revision.task(task).snapshot)
        answer = cpu_seconds(lambda: answer_mixed([(responder, text, None)]))  # noqa: B023
        ratios.append(1 + cpu_seconds(lambda: routing.route(revision.live, [(text, None)])) / answer)  # noqa: B023
    return {
        "tasks": len(tasks),
        "rows": len(rows),
        "right": mean(task == name for task, (_, name) in zip(found, rows, strict=True)),
        "null": mean(task is None for task in found),
        "null_off_topic": mean(task is None for task in routing.route(revision.live, [(t, None) for t in off_topic])),
        "answers_per_route": median(ratios),
        "first_seconds": first,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("stream", type=Path)
    parser.add_argument("--split", choices=OFF_TOPIC, default="test")
    parser.add_argument("--words", action="store_true", help="Embed as a stream on a generative model does.")
    parser.add_argument("--tasks", type=int, nargs="+", default=[6, 70])
    parser.add_argument("--seconds", type=float, default=float("inf"), help="Stop building after this long.")
    parser.add_argument("--results", type=Path, default=RESULTS / "routing.jsonl")
    args = parser.parse_args()
    tasks = [args.data / "lifelong70" / name for name in (args.data / "lifelong70/order.txt").read_text().split()]
    if not build(args.stream, tasks[: max(args.tasks)], args.seconds):
        raise SystemExit("The stream is not complete. Run this again.")
    workspace, off_topic = (
        Workspace.open(args.stream),
        [row["text"] for row in read_rows(args.data / OFF_TOPIC[args.split])],
    )
    for count in args.tasks:
        found = {
            name: round(value, 4)
            for name, value in measure(workspace, tasks[:count], args.split, off_topic, args.words).items()
        }
        print(line := json.dumps({"words": args.words, "split": args.split, **found}), flush=True)
        with args.results.open("a") as results:
            results.write(line + "\n")


if __name__ == "__main__":
    main()
