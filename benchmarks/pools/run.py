"""What labels' names and a pool of unlabelled texts are worth, and what `review`'s picks add.

    python -m benchmarks.pools.run DATA [names rows picks several peers banking77]

DATA holds `cl15/` and `intents/`, with BANKING77's whole training file as `intents/banking77_full/train.csv`.
"""

import hashlib
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import fmean

import pyarrow as pa
import torch
from torch.nn.functional import normalize

from benchmarks.accuracy.tasks import intents
from benchmarks.common.results import Results, run_parts
from benchmarks.common.tables import RESULTS, points, table
from benchmarks.pools import peers
from benchmarks.pools.tasks import TASKS, Rows, full_banking, load, read
from qtuning.models.backbone import no_prompt
from qtuning.models.loader import load_backbone
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.models.shared_layers import caching_shared_layers
from qtuning.operations.curate.picks import margin
from qtuning.prompts.prompt import Prompt
from qtuning.prompts.snapshot import Snapshot
from qtuning.readouts.protocols import Readout
from qtuning.readouts.tables import answer_table
from qtuning.settings import Machine
from qtuning.tasks.label_names import label_texts, names_table
from qtuning.tasks.labels import schema_of
from qtuning.training.task import Task
from qtuning.training.train import fitted_readout, train

DRAWS, POOLS, ROUNDS = range(3), ("none", "plain", "skewed", "off_topic"), 3
SEVERAL_ROWS = (40, 160)
NLI_TASKS, NLI_ROWS = ("ag_news", "sst2", "banking_a"), 40


def labelled(rows: Rows) -> pa.Table:
    return pa.Table.from_pylist(rows, schema_of(("text", "label")))


class Benchmark:
    def __init__(self, data: Path, results: Results) -> None:
        self.data, self.results, pin = data, results, pin_model(DEFAULT_MODEL)
        self.settings = new_settings(pin, {})
        self.backbone = load_backbone(pin, self.settings, Machine(device="cpu", threads=1))
        self.bare, self.states, self._read = no_prompt(self.backbone), {}, self.backbone.read
        self.backbone.read = self.remembering_read

    def remembering_read(self, prompts: Sequence, texts: Sequence) -> list[torch.Tensor]:
        """The variants of a run share their prompt, so each text is read once."""
        if isinstance(prompts[0], Prompt) and len(prompts[0]):
            return self._read(prompts, texts)
        mark = len(prompts[0]) and hashlib.sha256(prompts[0].keys[-1].numpy().tobytes()).digest()
        keys = [(mark, text.key, text.window) for text in texts]
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in self.states}:
            self.states.update(zip(new, self._read(prompts[: len(new)], [*new.values()]), strict=True))
        return [self.states[key] for key in keys]

    def prompt(self, rows: Rows) -> Prompt:
        """The pool has no part in a prompt's training, so one prompt serves with and without it."""
        return self.trained_prompt(Task("task", "classification", labelled(rows))) if rows else self.bare

    def trained_prompt(self, task: Task) -> Prompt:
        return Snapshot.from_bytes(train(self.backbone, None, task, self.settings).snapshot).prompt

    def readout(self, prompt: Prompt, labels: list[str], rows: Rows, pool: list[str]) -> Readout:
        names = None if rows else names_table(dict.fromkeys(labels, ""))
        task = Task(
            "task", "classification", labelled(rows), names=names, pool=pa.table({"text": pool}) if pool else None
        )
        return fitted_readout(self.backbone, prompt, task, self.settings)

    def accuracy(self, prompt: Prompt, labels: list[str], rows: Rows, pool: list[str], test: Rows) -> dict:
        scores = self.readout(prompt, labels, rows, pool).score(self.backbone.prepare(prompt), labelled(test))
        return {"accuracy": scores.score, "calibration_error": round(scores.calibration_error, 4)}

    def with_pools(self, name: str, per_label: int, pools: Sequence[str]) -> None:
        task = load(self.data, name)
        for draw in DRAWS:
            rows, pool = task.drawn(per_label, draw)
            prompt = cache(partial(self.prompt, rows))
            for how in pools:
                texts = [] if how == "none" else task.spoiled(pool, how, draw)
                measure = partial(
                    lambda p, *given: self.accuracy(p(), *given), prompt, task.labels, rows, texts, task.test
                )
                self.results.run(measure, task=name, rows=per_label, pool=how, draw=draw)

    def names(self) -> None:
        for name in TASKS:
            with caching_shared_layers():
                self.with_pools(name, 0, POOLS)
                for draw in DRAWS:
                    self.results.run(partial(self.centred, name, draw), task=name, rows=0, pool="centred", draw=draw)

    def centred(self, name: str, draw: int) -> dict:
        """The nearest name in the last layer, with the names centred on their mean and the texts on the pool's."""
        task = load(self.data, name)
        readout = self.readout(self.bare, task.labels, [], [])
        sides = (
            label_texts(task.labels, None),
            *([row["text"] for row in rows] for rows in (task.drawn(0, draw)[1], task.test)),
        )
        names, pool, test = (readout.states(self.bare, readout.encode(pa.table({"text": own})))[:, -1] for own in sides)
        best = ((test - pool.mean(dim=0)) @ normalize(names - names.mean(dim=0), dim=1).T).argmax(dim=1)
        return {"accuracy": fmean(task.labels[n] == row["label"] for n, row in zip(best, task.test, strict=True))}

    def rows(self) -> None:
        for per_label, name in product((2, 5, 20), TASKS):
            with caching_shared_layers():
                self.with_pools(name, per_label, POOLS if per_label == 2 else POOLS[:2])

    def picks(self) -> None:
        """From 2 rows a label, each round labels one more for each label, and at least 10. No prompt is trained."""

        def rounds(name: str, draw: int, how: str) -> dict:
            task = load(self.data, name)
            (rows, pool), size = task.drawn(2, draw), max(10, len(task.labels))
            for _ in range(ROUNDS):
                if how == "margin":
                    readout = self.readout(self.bare, task.labels, rows, [row["text"] for row in pool])
                    margins = [*map(margin, answer_table(self.backbone, readout, self.bare, labelled(pool)))]
                    pool = [pool[n] for n in sorted(range(len(pool)), key=margins.__getitem__)]
                rows, pool = rows + pool[:size], pool[size:]
            return self.accuracy(self.bare, task.labels, rows, [row["text"] for row in pool], task.test)

        for name, draw, how in product(TASKS, DRAWS, ("random", "margin")):
            self.results.run(partial(rounds, name, draw, how), task=name, picks=how, draw=draw)

    def several(self) -> None:
        """NLU++ has several labels a row. Its pool is the other training rows and the tuning rows."""
        case, tuning = (intents("nlupp_banking", self.data, split) for split in ("test", "validation"))
        others = [row["text"] for row in read(self.data / "intents/off_topic/clinc150.jsonl")]

        def measure(prompt: Callable[[], Prompt], task: Task) -> dict:
            readout = fitted_readout(self.backbone, prompt(), task, self.settings)
            return {"micro_f1": readout.score(self.backbone.prepare(prompt()), case.held_out).score}

        with caching_shared_layers():
            for size, draw in product(SEVERAL_ROWS, DRAWS):
                rows = case.train.take(random.Random(draw).sample(range(len(case.train)), len(case.train)))
                task, texts = Task("task", "multilabel", rows[:size]), rows["text"][size:].to_pylist()
                texts += tuning.held_out["text"].to_pylist()
                prompt, third = cache(partial(self.trained_prompt, task)), len(texts) // 3
                for how, pool in {"none": [], "plain": texts, "off_topic": texts[third:] + others[:third]}.items():
                    pooled = replace(task, pool=pa.table({"text": pool}) if pool else None)
                    self.results.run(partial(measure, prompt, pooled), several=size, pool=how, draw=draw)

    def peers(self) -> None:
        def scored(predict: peers.Predictor, name: str, rows: int | None = None) -> dict:
            task, started = load(self.data, name), time.process_time()
            found = predict(task.labels, [row["text"] for row in task.test[:rows]])
            right = [label == row["label"] for label, row in zip(found, task.test, strict=False)]
            return {"accuracy": fmean(right), "seconds": round((time.process_time() - started) / len(right), 4)}

        @torch.autocast("cpu", torch.bfloat16)  # As the entailment model, with which it is timed.
        def ours(name: str) -> dict:
            task = load(self.data, name)
            readout = self.readout(self.bare, task.labels, [], [row["text"] for row in task.drawn(0, 0)[1]])
            self.states.clear()
            answers = partial(answer_table, self.backbone, readout, self.bare)
            return scored(lambda _, texts: [one["label"] for one in answers(pa.table({"text": texts}))], name, NLI_ROWS)

        for name in TASKS:
            self.results.run(partial(scored, peers.setfit_templates, name), task=name, peer="setfit")
        for name in NLI_TASKS:
            self.results.run(partial(ours, name), task=name, peer="ours")
            self.results.run(partial(scored, peers.entailment, name, NLI_ROWS), task=name, peer="nli")

    def banking77(self) -> None:
        rows, test = (read(self.data / f"intents/banking77/{split}.jsonl") for split in ("train", "test"))
        known, prompt = {row["text"].casefold() for row in rows + test}, cache(partial(self.prompt, rows))
        pool = [row["text"] for row in full_banking(self.data) if row["text"].casefold() not in known]
        for how, texts in (("none", []), ("plain", pool)):
            self.results.run(
                lambda texts=texts: self.accuracy(prompt(), [], rows, texts, test), whole="banking77", pool=how
            )


def tables(results: Results) -> str:
    def cell(measure: str = "accuracy", **key: object) -> str:
        draws = [found for draw in DRAWS if len(found := results.where(**key, draw=draw)) == len(TASKS)]
        return points([fmean(row[measure] for row in found) for found in draws])

    def once(measure: str = "accuracy", **key: object) -> float:
        return fmean([row[measure] for row in results.where(**key)] or [float("nan")])

    header = ["Rows a label", "No pool", "A pool", "Skewed 10 to 1", "A third off topic"]
    lines = [[str(rows), *(cell(rows=rows, pool=how) for how in POOLS)] for rows in (0, 2, 5, 20)]
    for size in SEVERAL_ROWS:
        cells = (points([row["micro_f1"] for row in results.where(several=size, pool=how)]) for how in POOLS)
        lines.append([f"NLU++, {size} rows in all", *cells])
    pools = table(header, lines)
    cases = list(product((0, 2), POOLS[1:]))
    names = {"plain": "", "skewed": ", skewed", "off_topic": ", off topic"}

    def gain(task: str, rows: int, how: str) -> str:
        return points([once(task=task, rows=rows, pool=how) - once(task=task, rows=rows, pool="none")], "+")

    by_task = table(
        ["Gain over no pool, points", *(f"{rows} rows{names[how]}" for rows, how in cases)],
        ([task, *(gain(task, *case) for case in cases)] for task in TASKS),
    )
    others = [
        ["The nearest name, centred on the pool", cell(rows=0, pool="centred")],
        ["SetFit on templates of the names", points([once(peer="setfit")])],
        ["Three rounds of random rows", cell(picks="random")],
        ["Three rounds of `review`", cell(picks="margin")],
        *(
            [f"BANKING77, {n}", points([once(whole="banking77", pool=how)])]
            for n, how in (("no pool", "none"), ("with its pool", "plain"))
        ),
        *(
            [
                f"{n}, on {NLI_ROWS} rows of three tasks, at {1000 * once('seconds', peer=peer):.0f} ms a text",
                points([once(peer=peer)]),
            ]
            for n, peer in (("qtuning", "ours"), (peers.NLI_MODEL, "nli"))
        ),
    ]
    return f"{pools}\n\n{by_task}\n\n{table(['', 'Accuracy, %'], others)}"


if __name__ == "__main__":
    parts = ["names", "picks", "rows", "several", "peers", "banking77"]
    print(tables(run_parts(__doc__, Benchmark, parts, RESULTS / "pools.jsonl")))
