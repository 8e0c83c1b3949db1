"""The results of `few_rows`, `uneven` and `messages` as tables."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from benchmarks.common.data import read_rows
from benchmarks.common.tables import RESULTS, points, table
from qtuning.models.pins import DEFAULT_MODEL

Results = dict[tuple[Any, ...], dict[str, float]]
"""By run, without its model and split."""

ABLATIONS = {
    "bare": "No prompt",
    "default,tuned.late=False": "The prompt in every layer",
    "default,training.initialisation.FEW_EXAMPLES_BIAS=0.0": "No lower attention bias for few rows",
    "default,readout.leave_one_out=false": "A loss under a head that has seen the row",
    "default,tuned.epochs=5": "5 epochs, not 2.5",
    "default,prompt.mlp=false": "No MLP",
    "bare,readout.label_words=false": "Head: no label names",
    "bare,heads.discriminant.LABEL_AXIS_LENGTH=0": "Head: no projections on the names",
    "bare,readout.all_layers=false": "Head: the last layer alone",
    "bare,readouts.encoder.learner.LAST_LAYER_WEIGHT=1.0": "Head: all layers at equal weight",
    "bare,heads.discriminant.SHRINKAGE=0.5": "Head: shrinkage 0.5, not 1",
}


def read(name: str, split: str = "test", model: str = DEFAULT_MODEL) -> Results:
    runs = ((result.pop("run"), result) for result in read_rows(RESULTS / f"{name}.jsonl"))
    return {tuple(run[2:]): figures for run, figures in runs if run[:2] == [model, split]}


def title(task: str) -> str:
    return task.lstrip("0123456789_")


def _pairs(results: Results, rows: int, variant: str, base: str) -> dict[str, list[tuple[float, float]]]:
    """By task, the accuracies of the variant and of the base in each draw that has both."""
    found = defaultdict(list)
    for (task, size, draw, own), figures in results.items():
        if (size, own) == (rows, variant) and (other := results.get((task, size, draw, base))):
            found[task].append((figures["accuracy"], other["accuracy"]))
    return found


def few_rows(sizes: Sequence[int] = (2, 4, 8, 20)) -> str:
    columns = [_pairs(read("few_rows"), rows, "default", "bare") for rows in sizes]

    def cell(pairs: list[tuple[float, float]]) -> str:
        return f"{points([fmean(ours for ours, _ in pairs)])} ({points([fmean(a - b for a, b in pairs)], '+')})"

    lines = [[title(task), *(cell(column[task]) for column in columns)] for task in columns[0]]
    lines.append(["**Mean**", *(cell([pair for own in column.values() for pair in own]) for column in columns)])
    return table(["Accuracy, %, and the gain over no prompt", *(f"{rows} rows" for rows in sizes)], lines)


def ablation() -> str:
    """A change to the head alone is held against the bare model, and any other against the defaults."""
    results = read("few_rows", "validation")

    def cell(variant: str, rows: int) -> str:
        pairs = _pairs(results, rows, variant, "bare" if variant.startswith("bare,") else "default")
        gains = [100 * fmean(a - b for a, b in own) for own in pairs.values()]
        return f"{fmean(gains):+z.1f} ± {stdev(gains) / len(gains) ** 0.5:.1f}" if gains else ""

    lines = [[name, *(cell(variant, rows) for rows in (2, 4, 20))] for variant, name in ABLATIONS.items()]
    return table(["Change in accuracy, points", "2 rows", "4 rows", "20 rows"], lines)


def models() -> str:
    names = dict.fromkeys(result["run"][0] for result in read_rows(RESULTS / "few_rows.jsonl"))
    tasks, lines = ("sst2", "ag_news", "19_emotion_low", "02_banking_transfer_delays"), []
    for model in names:
        results = read("few_rows", model=model)
        ours, bare = ([results[task, 20, 0, variant]["accuracy"] for task in tasks] for variant in ("default", "bare"))
        lines.append([f"`{model}`", *(points([share]) for share in (*ours, fmean(ours), fmean(bare)))])
    return table(["Accuracy, %", *map(title, tasks), "Mean", "With no prompt"], lines)


def uneven() -> str:
    results = read("uneven")
    tasks = list(dict.fromkeys(task for task, _, _ in results))

    def mean(names: Sequence[str], learner: str, key: str) -> float:
        return fmean(one[key] for (task, _, own), one in results.items() if task in names and own == learner)

    def line(name: str, names: Sequence[str]) -> list[str]:
        cells = (
            " / ".join(f"{factor * mean(names, learner, key):.{digits}f}" for learner in ("default", "logistic"))
            for key, factor, digits in (("accuracy", 100, 1), ("macro_f1", 100, 1), ("log_loss", 1, 3))
        )
        return [name, points([mean(names, "default", "commonest")]), *cells]

    lines = [*(line(title(task), [task]) for task in tasks), line("**Mean**", tasks)]
    sure = [
        [name, points([share := mean(tasks, "default", key)]), points([mean(tasks, "default", f"{key}_right") / share])]
        for name, key in (("Any label", "sure"), ("A label rarer than average", "sure_rare"))
    ]
    header = ["qtuning / `LogisticRegressionCV`", "Commonest label, %", "Accuracy, %", "Macro-F1, %", "Log-loss"]
    return f"{table(header, lines)}\n\n{table(['Answers at 0.95 or more', 'Of all texts, %', 'Right, %'], sure)}"


def messages() -> str:
    forms = {
        "plain": "Test rows",
        "mail": "The same between a greeting and a signature",
        "notice": "The same behind a page of legal notice",
        "foreign": "The same behind a notice in French",
        "short": "Two keywords of each",
        "names": "The labels' names",
        "other_domain": "Off topic: another domain",
        "out_of_scope": "Off topic: CLINC150's out-of-scope requests",
        "out_of_scope_mail": "Off topic: those between a greeting and a signature",
        "short_off_topic": "Off topic: the names of CLINC150's labels",
    }

    def cell(key: str, variant: str = "default") -> str:
        runs = [figures for (_, own), figures in read("messages").items() if own == variant]
        return points([fmean(run[key] for run in runs)]) if key in runs[0] else ""

    lines = [
        [name, cell(f"{form}_accuracy"), cell(f"{form}_unsure"), cell(f"{form}_unsure", "pool")]
        for form, name in forms.items()
    ]
    return table(["Texts", "Accuracy, %", "Unsure, %", "Unsure with no labelled row, %"], lines)
