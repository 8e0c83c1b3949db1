"""The parts of the accuracy benchmarks that could silently change a figure."""

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.accuracy.few_rows import varied
from benchmarks.accuracy.uneven import figures
from benchmarks.common.data import Dataset
from qtuning.heads import discriminant
from qtuning.training.hyperparameters import STARTING


def test_a_variant_changes_its_values_and_gives_them_back():
    before = discriminant.SHRINKAGE, STARTING["encoder"]
    with varied("default,heads.discriminant.SHRINKAGE=7,tuned.epochs=9,prompt.mlp=false") as changes:
        assert (discriminant.SHRINKAGE, STARTING["encoder"].epochs, changes) == (7, 9, {"prompt.mlp": "false"})
    assert before == (discriminant.SHRINKAGE, STARTING["encoder"])


def test_held_out_rows_are_weighted_by_the_training_rows_frequencies():
    task = Dataset("a", pa.table({"label": ["a"] * 9 + ["b"]}), pa.table({"label": ["a", "a", "b", "b"]}))
    found = figures(task, np.array([[0.99, 0.01]] * 4))
    assert [found[key] for key in ("accuracy", "commonest", "mean_recall", "sure_right")] == pytest.approx(
        [0.9, 0.9, 0.5, 0.9]
    )
