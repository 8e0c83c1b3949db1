"""Writes the tables and the plot of the pages in docs/ from the files in benchmarks/results.

python -m benchmarks.report
"""

import re
from collections.abc import Callable
from pathlib import Path

from benchmarks.accuracy import peer_tables
from benchmarks.accuracy import tables as accuracy_tables
from benchmarks.accuracy.tasks import TASKS
from benchmarks.common.data import read_rows
from benchmarks.common.results import Results
from benchmarks.common.tables import RESULTS
from benchmarks.entities import run as entities
from benchmarks.pools import run as pools
from benchmarks.production import review
from benchmarks.speed import tables as speed_tables
from benchmarks.transfer import long_stream
from benchmarks.transfer.streams import STREAMS
from benchmarks.transfer.tables import against_full, gains

DOCS = Path(__file__).parents[1] / "docs"
UNEVEN = [task for task in TASKS if task.startswith("news-")]


def transfer(*streams: str) -> str:
    return gains(read_rows(RESULTS / "transfer.jsonl"), streams)


def results(name: str) -> Results:
    return Results(RESULTS / f"{name}.jsonl")


def blocks() -> dict[str, Callable[[], str]]:
    return {
        "peers": peer_tables.against_peers,
        "rates": peer_tables.peer_rates,
        "few-rows": accuracy_tables.few_rows,
        "ablation": accuracy_tables.ablation,
        "uneven": accuracy_tables.uneven,
        "messages": accuracy_tables.messages,
        "models": accuracy_tables.models,
        "many-tasks": speed_tables.many_tasks,
        "arrival": speed_tables.arrival,
        "many": lambda: peer_tables.each_run(["banking77", "clinc150"], peer_tables.ONE_LABEL),
        "rare": lambda: peer_tables.each_run(UNEVEN, {"mean_recall": "Mean recall, %"}),
        "multilabel": lambda: peer_tables.each_run(["nlupp"], peer_tables.SEVERAL_LABELS),
        "review": lambda: review.tables(results("review")),
        "transfer": lambda: transfer("slots7", "lifelong20", "emotion-2", "emotion-5", "cl15-5"),
        "disturbed": lambda: transfer(*(name for name, stream in STREAMS.items() if stream.base)),
        "paper": lambda: against_full(read_rows(RESULTS / "transfer.jsonl"), "lifelong10-paper"),
        "long-stream": lambda: long_stream.tables(results("long_stream")),
        "entities": lambda: entities.tables(results("entities")),
        "pools": lambda: pools.tables(results("pools")),
        "engines": speed_tables.engines,
        "int8": speed_tables.int8,
        "serving": speed_tables.serving,
        "latency": speed_tables.latency,
        "startup": speed_tables.startup,
        "training": speed_tables.training,
    }


def main() -> None:
    makers = blocks()
    marked = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in DOCS.glob("*.md"):
        page.write_text(marked.sub(lambda found: f"{found[1]}{makers[found[2]]()}\n{found[3]}", page.read_text()))
    long_stream.plot(results("long_stream"), DOCS / "images/long-stream.png")


if __name__ == "__main__":
    main()
