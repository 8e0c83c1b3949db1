"""The accuracy benchmark on a tiny model, so that its baselines and peers keep running."""

import json

import pytest

from benchmarks.accuracy.adapters import RATES, Embedder
from benchmarks.common.data import read_stream
from benchmarks.common.learners import Queue
from qtuning.models.presets import new_settings
from tests.learners import tiny_backbone, tiny_pin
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


@pytest.mark.parametrize("name", ["default", "frozen", "lora", "peft-prompt"])
def test_a_learner_beats_chance(data, name):
    given = tiny_backbone(), new_settings(tiny_pin(), {})
    adapter = name if name in RATES else None
    learner = Queue(*given) if name == "default" else Embedder(*given, adapter, RATES.get(name, 0.0))
    for task in read_stream(data, "cl15", 8, 0):
        assert learner.learn(task).scores(task.held_out).score > 0.5
