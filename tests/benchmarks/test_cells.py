"""The accuracy benchmark on a tiny model, so that its baselines and peers keep running."""

import json
import random
from itertools import repeat
from types import SimpleNamespace

import pytest

from benchmarks.cells import Bench, run_cell
from benchmarks.learners import Mixture
from benchmarks.streams import read_stream
from benchmarks.suites import SUITES, Cell
from benchmarks.variants import parse_variant
from qtuning.models.compatibility import resolve_settings
from qtuning.settings import Machine
from tests.learners import tiny_pin
from tests.tiny import tiny_task


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "cl15"
    for number, name in enumerate(["yelp", "sst2"]):
        (folder / name).mkdir(parents=True)
        for split, seed in (("train", number), ("test", 9)):
            rows = [{**row, "text": f"{row['text']} {i}"} for i, row in enumerate(tiny_task(30, seed).to_pylist())]
            (folder / name / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "order.txt").write_text("yelp\nsst2\n")
    return folder.parent


def test_validation_rows_are_training_rows_that_were_not_drawn(data):
    task, everything = read_stream(data, "cl15", 4, 0, "validation")[0], read_stream(data, "cl15", 99, 0)[0]
    assert (len(task.train), len(task.held_out)) == (12, 18)
    assert {*task.train["text"].to_pylist(), *task.held_out["text"].to_pylist()} == {
        *everything.train["text"].to_pylist()
    }


def test_every_variant_of_every_suite_has_valid_settings():
    for variant in {cell.variant for cells in SUITES.values() for cell in cells}:
        assert resolve_settings(tiny_pin(), parse_variant(variant, 0)[1]).attention in ("joint", "isolated")


def test_in_a_mixture_each_batch_goes_to_its_own_tasks_readout():
    readouts = [SimpleNamespace(vary=lambda batch, name=name: [*batch, name]) for name in "ab"]
    samplers = [SimpleNamespace(pool=[], batches=lambda _, name=name: repeat([name])) for name in "ab"]
    mixture = Mixture(readouts, samplers, random.Random(0))
    batches = mixture.batches(1)
    assert {tuple(mixture.vary(next(batches))) for _ in range(8)} == {("a", "a"), ("b", "b")}


@pytest.mark.parametrize("variant", ["default", "one-prompt", "multi-task", "frozen", "lora", "peft-prompt"])
def test_a_learner_beats_chance(data, variant):
    record = run_cell(Cell("cl15", 8, variant, 0), Bench(data, tiny_pin().id, Machine(device="cpu")))
    assert list(record["final"]) == ["yelp", "sst2"]
    assert min(record["when_learned"]) > 0.5
    if variant == "default":
        assert list(record["final"].values()) == record["when_learned"]
