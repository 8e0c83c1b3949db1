"""Writes the tables of docs/benchmarks.md, and its plot, from the files in benchmarks/results.

python -m benchmarks.report
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import answer_tables, speed_tables
from benchmarks.accuracy import RESULTS, read_results
from benchmarks.answer_tasks import TASKS
from benchmarks.curation import summary
from benchmarks.streams import read_rows
from benchmarks.suites import (
    ABLATED,
    ABLATIONS,
    BASELINES,
    EVICTED,
    EVICTIONS,
    MAIN,
    RELATED,
    Cell,
)
from benchmarks.tables import NOT_RUN, points, table
from benchmarks.transfer_streams import STREAMS
from benchmarks.transfer_tables import against_full, gains
from benchmarks.variants import VARIANTS

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
UNEVEN = [task for task in TASKS if task.startswith("news-")]

Results = dict[Cell, dict[str, Any]]


def runs(results: Results, stream: str, rows: int, variant: str) -> dict[int, dict[str, Any]]:
    """By order."""
    wanted = Cell(stream, rows, variant, 0)
    return {cell.order: record for cell, record in results.items() if cell._replace(order=0) == wanted}


def compared(results: Results, stream: str, rows: int, variants: Sequence[str]) -> dict[str, dict[int, dict[str, Any]]]:
    """The variants that were run, each in the orders that all of them were: an order also draws other rows."""
    found = {variant: records for variant in variants if (records := runs(results, stream, rows, variant))}
    orders = [order for order in {cell.order for cell in results} if all(order in one for one in found.values())]
    return {variant: {order: records[order] for order in orders} for variant, records in found.items() if orders}


def mean_score(record: dict[str, Any]) -> float:
    return fmean(record["final"].values())


def scores(results: Results, streams: Sequence[tuple[str, int]], variants: Sequence[str]) -> str:
    """Rows and columns with no result at all are named below the table."""
    found = {s: compared(results, *s, variants) for s in streams}
    cells = {(v, s): points(list(map(mean_score, found[s].get(v, {}).values()))) for v in variants for s in streams}
    kept = [v for v in variants if any(cells[v, s] != NOT_RUN for s in streams)]
    columns = [s for s in streams if any(cells[v, s] != NOT_RUN for v in variants)]
    missing = [VARIANTS[v].title for v in variants if v not in kept]
    missing += [f"{stream} at {rows} rows" for stream, rows in streams if (stream, rows) not in columns and kept]
    header = ["Accuracy, %", *(f"{stream}, {rows}" for stream, rows in columns)]
    text = table(header, [[VARIANTS[v].title, *(cells[v, s] for s in columns)] for v in kept]) if kept else ""
    return (text + (f"\n\nNot run: {'; '.join(missing)}." if missing else "")).strip()


def related(results: Results) -> str:
    lines = []
    for stream, rows in RELATED:
        queue, alone = (runs(results, stream, rows, variant) for variant in ("default", "per-task"))
        orders = queue.keys() & alone.keys()
        sides = [points([mean_score(side[order]) for order in orders]) for side in (queue, alone)]
        gain = points([mean_score(queue[order]) - mean_score(alone[order]) for order in orders], "+")
        lines += [[f"{stream}, {rows}", *sides, gain]] * bool(orders)
    return table(["Accuracy, %", "Queue", "A prompt per task", "Gain"], lines)


def transfer(*streams: str) -> str:
    return gains(read_rows(RESULTS / "transfer.jsonl"), streams)


def blocks(results: Results) -> dict[str, Callable[[], str]]:
    return {
        "peers": answer_tables.against_peers,
        "rates": answer_tables.peer_rates,
        "trust": answer_tables.trust,
        "models": answer_tables.models,
        "many": lambda: answer_tables.each_run(["banking77", "clinc150"], answer_tables.ONE_LABEL),
        "rare": lambda: answer_tables.each_run(UNEVEN, {"mean_recall": "Mean recall, %"}),
        "multilabel": lambda: answer_tables.each_run(["nlupp", "nlupp-80"], answer_tables.SEVERAL_LABELS),
        "curation": lambda: summary(read_rows(RESULTS / "curation.jsonl")),
        "streams": lambda: scores(results, MAIN, ("default", "frozen")),
        "baselines": lambda: scores(results, ABLATED, ("default", *BASELINES)),
        "related": lambda: related(results),
        "ablations": lambda: scores(results, ABLATED, ("default", *ABLATIONS)),
        "evictions": lambda: scores(results, EVICTED, ("default", *EVICTIONS)),
        "transfer": lambda: transfer("slots7", "lifelong20", "emotion-2", "emotion-5", "sentiment-2", "sentiment-5"),
        "unrelated": lambda: transfer("cl15-5"),
        "disturbed": lambda: transfer(*(name for name, stream in STREAMS.items() if stream.base)),
        "paper": lambda: against_full(read_rows(RESULTS / "transfer.jsonl"), "lifelong10-paper"),
        "starts": speed_tables.starts,
        "labels": speed_tables.labels,
        "engines": speed_tables.engines,
        "int8": speed_tables.int8,
        "serving": speed_tables.serving,
        "latency": speed_tables.latency,
        "startup": speed_tables.startup,
        "training": speed_tables.training,
        "growth": lambda: speed_tables.growth(PAGE.parent / "images" / "growth.png"),
    }


def main() -> None:
    makers = blocks(read_results(RESULTS / "minilm.jsonl"))
    marked = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
    PAGE.write_text(marked.sub(lambda found: f"{found[1]}{makers[found[2]]()}\n{found[3]}", PAGE.read_text()))


if __name__ == "__main__":
    main()
