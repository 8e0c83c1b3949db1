"""What `benchmarks.transfer.run` compares, and its results as tables."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from benchmarks.common.tables import points, table
from benchmarks.transfer.streams import STREAMS

_PLAIN = {"prefix.length": 0, "queue.aggregation": False, "retention.weight": 0}
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("Defaults", {}),
    "per-task": ("A prompt per task", {**_PLAIN, "queue.size": 1}),
    "attend": ("`queue.use=attend`", {"queue.use": "attend"}),
    "queue": ("The queue alone", _PLAIN),
    "progressive": ("Progressive Prompts", {**_PLAIN, "queue.eviction": "none"}),
    "random": ("Random eviction", {"queue.eviction": "random"}),
    "fifo": ("FIFO eviction", {"queue.eviction": "fifo"}),
    "unbounded": ("An unbounded queue", {"queue.eviction": "none"}),
    "no-aggregation": ("No aggregation", {"queue.aggregation": False}),
    "no-prefix": ("No prefix", {"prefix.length": 0}),
    "no-retention": ("No retention", {"retention.weight": 0}),
}
"""Each one's row in a table, and its settings."""


class Run(NamedTuple):
    model: str
    stream: str
    split: str
    variant: str
    order: int


Scores = dict[int, dict[str, float]]
"""By order and task."""


def gains(results: list[dict[str, Any]], streams: Sequence[str], split: str = "test") -> str:
    """Each variant beside a prompt per task, on the same tasks and in the orders that both were run in."""
    found: defaultdict[Run, Scores] = defaultdict(dict)
    for result in results:
        run = Run(**result["run"])
        scores = {name: task["score"] for name, task in result["tasks"].items() if "score" in task}
        found[run._replace(order=0)][run.order] = scores
    shown = [run for run in found if run.stream in streams and run.split == split and run.variant != "per-task"]
    disturbed, lines = any(STREAMS[stream].base for stream in streams), []
    for run in sorted(shown, key=lambda run: (streams.index(run.stream), run.model, [*VARIANTS].index(run.variant))):
        base = run._replace(stream=STREAMS[run.stream].base or run.stream)
        sides = found[run], found[base._replace(variant="per-task")], found[base]
        if orders := sorted(set.intersection(*map(set, sides))):
            ours, alone, calm = ([fmean(side[o][task] for task in found[run][o]) for o in orders] for side in sides)
            names = [run.model.rpartition("/")[2], run.stream, VARIANTS[run.variant][0], str(len(orders))]
            ahead = [points([a - b for a, b in zip(side, alone, strict=True)], "+") for side in (ours, calm)]
            lines.append([*names, points(ours), points(alone), *ahead[: 1 + disturbed]])
    header = ["Model", "Stream", "Variant", "Orders", "Score, %", "A prompt per task", "Gain"]
    return table(header + ["Undisturbed gain"] * disturbed, lines)


def against_full(results: list[dict[str, Any]], stream: str) -> str:
    """Each variant beside the full method, in the orders that all were run in. ± is a standard error over tasks."""
    found: defaultdict[str, Scores] = defaultdict(dict)
    for result in results:
        if (run := Run(**result["run"])).stream == stream and run.split == "test":
            found[run.variant][run.order] = {name: task["score"] for name, task in result["tasks"].items()}
    orders, lines = sorted(set.intersection(*map(set, found.values()))), []
    for variant in sorted(found, key=[*VARIANTS].index):
        own, full = found[variant], found["default"]
        gaps = [100 * fmean(own[order][task] - full[order][task] for order in orders) for task in full[orders[0]]]
        gap = f"{fmean(gaps):+.1f} ± {stdev(gaps) / len(gaps) ** 0.5:.1f}"
        title, gap = ("The full method", "") if variant == "default" else (VARIANTS[variant][0], gap)
        lines.append([title, points([fmean(own[order].values()) for order in orders]), gap])
    return table([f"Orders: {len(orders)}", "Accuracy, %", "Against the full method"], lines)
