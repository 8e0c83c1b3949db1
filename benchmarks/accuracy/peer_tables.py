"""The results of `benchmarks.accuracy.against_peers` as tables."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from benchmarks.accuracy.tables import read, title
from benchmarks.accuracy.tasks import EMOTION_TASKS, INTENT_TASKS, UNLIKE
from benchmarks.common.data import read_rows
from benchmarks.common.tables import RESULTS, points, table
from qtuning.models.pins import DEFAULT_MODEL

GROUPS = {"sentiment and topics": tuple(UNLIKE), "emotions": EMOTION_TASKS, "intents": INTENT_TASKS}
ORDINARY = tuple(task for tasks in GROUPS.values() for task in tasks)
PEERS = {"default": "qtuning", "frozen": "Frozen embeddings", "lora": "PEFT LoRA", "setfit": "SetFit"}
TRUST = {"calibration_error": "Calibration error", "unsure_share": "Unsure", "off_topic_flagged": "Off topic, unsure"}
ONE_LABEL = {"accuracy": "Accuracy", **TRUST}
SEVERAL_LABELS = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "exact_match": "Exact match"}

Runs = dict[tuple[str, str], dict[str, dict[str, Any]]]
"""By model and learner, and then by task."""


def read_runs(split: str = "test") -> Runs:
    found: Runs = {}
    for result in read_rows(RESULTS / "answers.jsonl"):
        if (run := result["run"])["split"] == split:
            found.setdefault((run["model"], run["learner"]), {})[run["task"]] = result
    return found


def _mean(results: dict[str, dict[str, Any]], tasks: Sequence[str], key: str = "score") -> str:
    """Nothing, unless each of the tasks has the figure."""
    figures = [results.get(task, {}).get(key) for task in tasks]
    return "" if None in figures else points([fmean(figures)])


def _by_task(header: Sequence[str], columns: Sequence[tuple[dict[str, dict[str, Any]], str]]) -> str:
    lines = {}
    for group, tasks in GROUPS.items():
        lines |= {title(task): [task] for task in tasks} | {f"**Mean of {group}**": tasks}
    cells = {name: [_mean(results, tasks, key) for results, key in columns] for name, tasks in lines.items()}
    cells["**Mean of all**"] = [_mean(results, ORDINARY, key) for results, key in columns]
    return table(header, [[name, *line] for name, line in cells.items()])


def against_peers() -> str:
    """A peer that was run in several ways has its best score on each task. Ours are from `few_rows`."""
    best: dict[str, dict[str, dict[str, Any]]] = {peer: {} for peer in PEERS}
    for (model, learner), results in read_runs().items():
        if model == DEFAULT_MODEL and (own := best.get(learner.partition("@")[0])) is not None:
            own |= {task: one for task, one in results.items() if one["score"] >= own.get(task, one)["score"]}
    best["default"] = {
        task: {"score": figures["accuracy"], **figures}
        for (task, *run), figures in read("few_rows").items()
        if run == [20, 0, "default"]
    }
    columns = [*((results, "score") for results in best.values()), (best["default"], "calibration_error")]
    return _by_task(["Accuracy, %", *PEERS.values(), "Our calibration error"], columns)


def peer_rates() -> str:
    found = {learner: own for (_, learner), own in read_runs("validation").items() if "@" in learner}
    tasks = [task for task in (*ORDINARY, "nlupp") if any(task in own for own in found.values())]
    lines = [[f"`{learner}`", *(_mean(own, [task]) for task in tasks)] for learner, own in sorted(found.items())]
    return table(["Validation score, %", *map(title, tasks)], lines)


def each_run(tasks: Sequence[str], measures: dict[str, str]) -> str:
    """`measures` has each column's key in a result, and its title."""
    lines = [
        [task, model.rpartition("/")[2], f"`{learner}`", *(_mean(own, [task], key) for key in measures)]
        for task in tasks
        for (model, learner), own in read_runs().items()
        if task in own
    ]
    return table(["Task", "Model", "Learner", *measures.values()], lines)
