"""The results of the benchmarks of time and memory as tables, and one plot."""

import json
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks.accuracy import RESULTS
from benchmarks.streams import read_rows
from benchmarks.tables import points, table
from benchmarks.variants import VARIANTS

TITLES = {"default": "qtuning", "peft-prefix": "PEFT prefix tuning"}


def _read(name: str) -> Any:
    return json.loads((RESULTS / name).read_text())


def training() -> str:
    seconds = _read("speed-peers-cpu.json")["seconds"]
    medians = {name: {work: median(times) for work, times in spent.items()} for name, spent in seconds.items()}
    lines = []
    for name, spent in medians.items():
        cells = [f"{time:.2f} s ({time / medians['default'][work]:.2f}x)" for work, time in spent.items()]
        lines.append([TITLES.get(name) or VARIANTS[name].title, *cells])
    return table(["Time, and its ratio to ours", "An update", "The whole task"], lines)


def engines() -> str:
    lines = [
        [name, *(f"{figure:.3g}" for batch in batches.values() for figure in batch.values())]
        for name, batches in _read("engines-speed.json")["found"].items()
    ]
    ratios = ["over torch", "over ONNX Runtime"]
    return table(["", "Batch 1, rows/s", *ratios, "Batch 32, rows/s", *ratios], lines)


def serving() -> str:
    found = _read("serving.json")["throughput"]
    lines = [[name, f"{one['rows_per_second']:.0f}", f"{one['server_over_this']:.2f}"] for name, one in found.items()]
    return table(["", "Rows/s", "The server's ratio to it"], lines)


def startup() -> str:
    found = _read("startup.json")
    lines = [
        [f"`{work}`", f"{s['other']:.1f}", f"{s['this']:.1f}", f"{s['this'] / s['other']:.2f}"]
        for work, s in found.items()
    ]
    return table(["CPU seconds", "The first release", "Today", "Ratio"], lines)


def growth(plot: Path) -> str:
    from matplotlib.figure import Figure

    measured = _read("speed-growth-cpu.json")["points"]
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


def starts() -> str:
    lines = []
    for result in read_rows(RESULTS / "starts.jsonl"):
        (alone, early, late), sizes = result["seconds"].values(), result["memory_bytes"]
        ratios = early / alone, late / early, sizes["70"] / sizes["11"]
        lines.append([result["model"].rpartition("/")[2], f"{alone:.1f}", *(f"{ratio:.2f}" for ratio in ratios)])
    return table(["Model", "Alone, s", "Task 11 over alone", "Task 70 over 11", "Its memory over 11"], lines)


def int8() -> str:
    found = _read("engines-int8.json")["found"].values()
    means = [points([fmean(task[engine] for task in found)]) for engine in ("onnx", "onnx-int8")]
    worst = points([min(task["onnx-int8"] - task["onnx"] for task in found)], "+")
    return table(["Tasks", "`onnx`, %", "`onnx-int8`, %", "The worst change"], [[str(len(found)), *means, worst]])


def latency() -> str:
    found = _read("serving.json")
    loads = {
        "1 client": found["latency_1"],
        "32 clients": found["latency_32"],
        "32 clients, with `engine=onnx-int8`": found["latency_int8"],
        "1 client, beside a request of 192 long texts": found["fairness"]["beside"],
    }
    lines = [[name, f"{one['p50_ms']:.0f}", f"{one['p99_ms']:.0f}"] for name, one in loads.items()]
    lines.append(["One of those long texts alone", f"{found['fairness']['longest_text_ms']:.0f}", ""])
    return table(["Milliseconds for a request", "p50", "p99"], lines)


def labels() -> str:
    sizes = {"added_mib": 1, "snapshot_bytes": 1000, "scores_bytes": 1000}
    lines = [
        [f"{one['labels']:,}", f"{one['seconds']:.1f}", *(f"{one[key] / unit:,.0f}" for key, unit in sizes.items())]
        for one in read_rows(RESULTS / "labels.jsonl")
    ]
    return table(["Labels", "CPU seconds", "Added memory, MiB", "Snapshot, kB", "Stored scores, kB"], lines)
