"""Labels of uneven frequency, against the frozen encoder with `LogisticRegressionCV`.

    python -m benchmarks.accuracy.uneven DATA

The held-out rows have equal labels, so each is weighted by its label's share of the training rows. Mean recall is not
weighted. Each run is appended to `--results`, and one that is already there is not repeated.
"""

import random
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score, log_loss

from benchmarks.accuracy.few_rows import folder_of
from benchmarks.common.data import Dataset, read_rows
from benchmarks.common.runs import arguments, load_encoder, resume
from qtuning.inference.answerer import Answerer
from qtuning.models.backbone import no_prompt
from qtuning.models.encoder import Encoder
from qtuning.models.presets import new_settings
from qtuning.models.shared_layers import caching_shared_layers
from qtuning.readouts.registry import new_learner
from qtuning.tasks.labels import label_counts
from qtuning.training.task import Task
from qtuning.training.train import train

TASKS = {
    "sst2": (15, 135),
    "sst2-reversed": (120, 30),
    "ag_news": (80, 24, 10, 6),
    "dbpedia": (50, 24, 12, 6, 4),
    "07_emotion_happy": (20, 16, 6, 4, 4),
    "19_emotion_low": (4, 20, 8, 4),
    "02_banking_transfer_delays": (20, 4, 10, 4),
}
"""The training rows of each label, in the labels' sorted order."""
HELD_OUT_ROWS = 200
SURE = 0.95


def read_uneven(data: Path, name: str, draw: int, split: str) -> Dataset:
    folder, sizes = folder_of(data, name.partition("-")[0]), TASKS[name]
    rows = read_rows(folder / "train.jsonl")
    random.Random(f"{name}/{draw}").shuffle(rows)
    others = read_rows(path) if (path := folder / f"{split}.jsonl").exists() else []
    drawn, held_out = [], []
    for label, size in zip(sorted({row["label"] for row in rows}), sizes, strict=False):
        own = [row for row in rows if row["label"] == label]
        spare = [row for row in others if row["label"] == label] + (own[size:] if split == "validation" else [])
        drawn += own[:size]
        held_out += spare[: HELD_OUT_ROWS // len(sizes)]
    return Dataset(name, pa.Table.from_pylist(drawn), pa.Table.from_pylist(held_out))


def ten_lines(encoder: Encoder, task: Dataset) -> np.ndarray:
    """Probabilities from the model's own sentence embeddings and scikit-learn's defaults."""
    learner = new_learner(encoder, "classification", task.train, new_settings(encoder.pin, {}))
    with torch.no_grad():
        known, asked = (
            learner.unfitted.states(no_prompt(encoder), learner.encode(table))[:, -1].numpy()
            for table in (task.train, task.held_out)
        )
    with warnings.catch_warnings(action="ignore"):  # Some labels have fewer rows than there are folds.
        return LogisticRegressionCV(max_iter=1000).fit(known, task.train["label"].to_pylist()).predict_proba(asked)


def ours(encoder: Encoder, task: Dataset, draw: int) -> np.ndarray:
    trained = train(
        encoder, None, Task(task.name, "classification", task.train), new_settings(encoder.pin, {"seed": draw})
    )
    answers = Answerer(encoder, trained.snapshot).answer_table(task.held_out)
    return np.array([[*answer["probabilities"].values()] for answer in answers])


def figures(task: Dataset, probabilities: np.ndarray) -> dict[str, float]:
    counts = label_counts(task.train)
    labels = sorted(counts)
    shares = np.array([counts[label] for label in labels]) / len(task.train)
    truth, given = np.searchsorted(labels, task.held_out["label"].to_pylist()), probabilities.argmax(axis=1)
    weights = (shares / np.bincount(truth))[truth]
    sure, rare = probabilities.max(axis=1) >= SURE, shares[given] < 1 / len(shares)
    return {
        "accuracy": accuracy_score(truth, given, sample_weight=weights),
        "macro_f1": f1_score(truth, given, average="macro", sample_weight=weights),
        "log_loss": log_loss(truth, probabilities / probabilities.sum(axis=1, keepdims=True), sample_weight=weights),
        "mean_recall": balanced_accuracy_score(truth, given),
        "commonest": shares.max(),
        **{
            f"{name}{part}": weights[rows & kept].sum()
            for name, rows in (("sure", sure), ("sure_rare", sure & rare))
            for part, kept in (("", True), ("_right", truth == given))
        },
    }


def main() -> None:
    parser = arguments(__doc__, "uneven.jsonl")
    parser.add_argument("--draws", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    encoder = load_encoder(args)

    def measure(split: str, name: str, draw: int, learner: str) -> dict[str, Any]:
        task = read_uneven(args.data, name, draw, split)
        return figures(task, ours(encoder, task, draw) if learner == "default" else ten_lines(encoder, task))

    for name in TASKS:
        with caching_shared_layers():
            resume(args, product([args.split], [name], args.draws, ["default", "logistic"]), measure)


if __name__ == "__main__":
    main()
