"""Writes the tables of docs/benchmarks.md, and its plot, from the files in benchmarks/results.

python -m benchmarks.report
"""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks.accuracy import RESULTS, read_results
from benchmarks.answer_tasks import TASKS
from benchmarks.streams import read_rows
from benchmarks.suites import (
    ABLATED,
    ABLATIONS,
    BASELINES,
    EVICTED,
    EVICTIONS,
    MAIN,
    PEERS,
    RELATED,
    Cell,
)
from benchmarks.tables import NOT_RUN, points, table
from benchmarks.transfer_streams import STREAMS
from benchmarks.transfer_tables import against_full, gains
from benchmarks.variants import VARIANTS
from qtuning.models.pins import DEFAULT_MODEL

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SPEED_TITLES = {"default": "**qtuning**", "peft-prefix": "PEFT prefix tuning"}
ONE_LABEL = {
    "accuracy": "Accuracy",
    "mean_recall": "Mean recall",
    "calibration_error": "Calibration error",
    "unsure_share": "Unsure",
    "off_topic_flagged": "Off topic, unsure",
}
SEVERAL_LABELS = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "exact_match": "Exact match"}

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


def by_task(results: Results, stream: str) -> str:
    found = {v: list(records.values()) for v, records in compared(results, stream, 20, ("default", *PEERS)).items()}
    names = sorted({name for records in found.values() for name in records[0]["final"]})
    lines = [[name, *(points([r["final"][name] for r in records]) for records in found.values())] for name in names]
    return table(["Accuracy, %", *(VARIANTS[variant].title for variant in found)], lines)


def speed(path: Path) -> str:
    seconds = json.loads(path.read_text())["seconds"]
    medians = {name: {work: median(times) for work, times in spent.items()} for name, spent in seconds.items()}
    lines = []
    for name, spent in medians.items():
        cells = [f"{time:.2f} s ({time / medians['default'][work]:.2f}x)" for work, time in spent.items()]
        lines.append([SPEED_TITLES.get(name) or VARIANTS[name].title, *cells])
    return table(["Time, and its ratio to ours", "An update", "The whole task"], lines)


def engines() -> str:
    lines = [
        [name, *(f"{figure:.3g}" for batch in batches.values() for figure in batch.values())]
        for name, batches in json.loads((RESULTS / "engines-speed.json").read_text())["found"].items()
    ]
    ratios = ["over torch", "over ONNX Runtime"]
    return table(["", "Batch 1, rows/s", *ratios, "Batch 32, rows/s", *ratios], lines)


def serving() -> str:
    found = json.loads((RESULTS / "serving.json").read_text())["throughput"]
    lines = [[name, f"{one['rows_per_second']:.0f}", f"{one['server_over_this']:.2f}"] for name, one in found.items()]
    return table(["", "Rows/s", "The server's ratio to it"], lines)


def startup() -> str:
    found = json.loads((RESULTS / "startup.json").read_text())
    lines = [
        [f"`{work}`", f"{s['other']:.1f}", f"{s['this']:.1f}", f"{s['this'] / s['other']:.2f}"]
        for work, s in found.items()
    ]
    return table(["CPU seconds", "The first release", "Today", "Ratio"], lines)


def growth(path: Path, plot: Path) -> str:
    from matplotlib.figure import Figure

    measured = json.loads(path.read_text())["points"]
    units = {"training": ("Training, s", 1), "prediction": ("Prediction, s", 1), "peak_bytes": ("Peak MB", 1e6)}
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, (key, (title, unit)) in zip(figure.subplots(1, 3), units.items(), strict=True):
        for variant in dict.fromkeys(point["variant"] for point in measured):
            line = [(point["task"], point[key] / unit) for point in measured if point["variant"] == variant]
            axes.plot(*zip(*line, strict=True), marker="o", label=VARIANTS[variant].title.strip("*"))
        axes.set(title=title, xlabel="Place in the stream", ylim=(0, None))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(plot, dpi=90)
    lines = [
        [VARIANTS[p["variant"]].title, str(p["task"]), *(f"{p[key] / unit:.4g}" for key, (_, unit) in units.items())]
        for p in measured
    ]
    return table(["", "Task", *(title for title, _ in units.values())], lines)


def transfer(*streams: str) -> str:
    return gains(read_rows(RESULTS / "transfer.jsonl"), streams)


def starts() -> str:
    lines = []
    for result in read_rows(RESULTS / "starts.jsonl"):
        (alone, early, late), sizes = result["seconds"].values(), result["memory_bytes"]
        ratios = early / alone, late / early, sizes["70"] / sizes["11"]
        lines.append([result["model"].rpartition("/")[2], f"{alone:.1f}", *(f"{ratio:.2f}" for ratio in ratios)])
    return table(["Model", "Alone, s", "Task 11 over alone", "Task 70 over 11", "Its memory over 11"], lines)


def answers(tasks: Sequence[str], measures: dict[str, str]) -> str:
    """`measures` has each column's key in a result, and its title."""
    found = [one for one in read_rows(RESULTS / "answers.jsonl") if one["run"]["task"] in tasks]
    lines = []
    for result in sorted(found, key=lambda one: tasks.index(one["run"]["task"])):
        if (run := result["run"])["split"] == "test":
            cells = (points([result[key]]) if key in result else "" for key in measures)
            model = [] if run["model"] == DEFAULT_MODEL else [run["model"].rpartition("/")[2]]
            lines.append([run["task"], " on ".join([run["learner"], *model]), *cells, f"{result['seconds']:.0f}"])
    return table(["Task", "Learner", *measures.values(), "Training, s"], lines)


def blocks(results: Results) -> dict[str, Callable[[], str]]:
    return {
        "unlike": lambda: by_task(results, "unlike"),
        "streams": lambda: scores(results, MAIN[1:], ("default", "frozen")),
        "baselines": lambda: scores(results, ABLATED, ("default", *BASELINES)),
        "related": lambda: related(results),
        "ablations": lambda: scores(results, ABLATED, ("default", *ABLATIONS)),
        "evictions": lambda: scores(results, EVICTED, ("default", *EVICTIONS)),
        "transfer": lambda: transfer("slots7", "lifelong20", "emotion-2", "emotion-5", "sentiment-2", "sentiment-5"),
        "unrelated": lambda: transfer("cl15-5"),
        "disturbed": lambda: transfer(*(name for name, stream in STREAMS.items() if stream.base)),
        "paper": lambda: against_full(read_rows(RESULTS / "transfer.jsonl"), "lifelong10-paper"),
        "starts": starts,
        "labels": lambda: answers([name for name in TASKS if not name.startswith("nlupp")], ONE_LABEL),
        "multilabel": lambda: answers(["nlupp", "nlupp-80"], SEVERAL_LABELS),
        "engines": engines,
        "serving": serving,
        "startup": startup,
        "speed": lambda: speed(RESULTS / "speed-peers-cpu.json"),
        "growth": lambda: growth(RESULTS / "speed-growth-cpu.json", PAGE.parent / "images" / "growth.png"),
    }


def main() -> None:
    makers = blocks(read_results(RESULTS / "minilm.jsonl"))
    marked = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
    PAGE.write_text(marked.sub(lambda found: f"{found[1]}{makers[found[2]]()}\n{found[3]}", PAGE.read_text()))


if __name__ == "__main__":
    main()
