"""The results of the benchmarks of time and memory as tables."""

import json
from statistics import fmean, median
from typing import Any

from benchmarks.common.tables import RESULTS, points, table

TITLES = {
    "default": "qtuning",
    "lora": "PEFT LoRA, rank 8",
}


def _read(name: str) -> Any:
    return json.loads((RESULTS / name).read_text())


def training() -> str:
    seconds = _read("speed-peers-cpu.json")["seconds"]
    medians = {name: {work: median(times) for work, times in spent.items()} for name, spent in seconds.items()}
    lines = []
    for name, spent in medians.items():
        cells = [f"{time:.2f} s ({time / medians['default'][work]:.2f}x)" for work, time in spent.items()]
        lines.append([TITLES[name], *cells])
    return table(["Time, and its ratio to ours", "An update", "The whole task"], lines)


def many_tasks() -> str:
    return table(["", "Ratio"], [[name, f"{ratio:.2f}"] for name, ratio in _read("many_tasks.json").items()])


def arrival() -> str:
    sides = _read("arrival.json").values()
    stages = {"train": "Training", "recheck": "Earlier tasks", "evaluate": "Its own scores", "drain": "**In all**"}
    lines = [[name, *(f"{side[key]:.1f}" for side in sides)] for key, name in stages.items()]
    return table(["CPU seconds", "Release 0.1", "This release", "This release, just after an upgrade"], lines)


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
    return table(["CPU seconds", "Release 0.1", "This release", "Ratio"], lines)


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
