"""What a release wrote opens, whole, in every later one, and trains as it did."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from qtuning import Export, InputError, Stream
from tests.golden.make import TEXTS, observe
from tests.streams import answers, cli, drain, teach

HERE = Path(__file__).parent
FORMATS = ["format1/minilm", "format1/t5", "format1/gpt2"]
RECIPES = [f"recipe{number}/{family}" for number in (1, 2) for family in ("bert", "t5", "gpt2")]
OLDER_THAN_THE_RELEASE = {"format1/minilm": {"readout.weight", "readout.bias"}}
"""That store's heads are logistic, where the release itself fits ridge ones. `recipe1/bert` has both of its kinds."""
LOGISTIC_BIAS = ("recipe1/bert", "s6b9c4e667b77", "readout.bias")
"""Where L-BFGS stops depends on the processor: the release's own code gives biases 0.005 apart on two of them."""


@pytest.fixture
def stream(name, tmp_path, monkeypatch):
    """A copy. Afterwards, every file that the release wrote must still be there as it was."""
    monkeypatch.chdir((HERE / name).parent)
    original, copy = HERE / name / "store", tmp_path / "store"
    yield Stream.clone(shutil.copytree(original, copy), tmp_path / "workspace")
    for path in filter(Path.is_file, original.rglob("*")):
        assert (copy / path.relative_to(original)).read_bytes() == path.read_bytes()


def expected(name):
    return json.loads((HERE / name / "expected.json").read_text())


def assert_holds(found, expected):
    """Keys may have been added since, and another processor rounds otherwise."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(expected, abs=1e-3) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("name", ["format2/bert"])
def test_format_2_keeps_what_was_retired_and_erased(name, stream):
    assert [entry.kind for entry in stream.log()][-2:] == ["retire", "erase"] and stream.verify().erased
    with pytest.raises(InputError, match="erased at revision 8"):
        stream.rows("private", at=7)
    assert stream.rollback(6, task="old").restored == ["old"]
    assert stream.forget("a").relearned == ["old", "tags", "private"] and stream.verify().ok


@pytest.mark.parametrize("name", [*FORMATS, "format2/bert"])
def test_it_verifies_answers_the_same_and_learns_on(name, stream):
    assert stream.verify().ok
    assert_holds(observe(stream), expected(name))
    assert [(outcome.task, outcome.kind) for outcome in teach(stream, "new")] == [
        ("waiting", "learn"),
        ("new", "learn"),
    ]
    assert stream.verify(replay=stream.status().revision).ok
    assert_holds(observe(stream)["answers"], expected(name)["answers"])


@pytest.mark.parametrize("name", FORMATS)
def test_it_rolls_back_and_forgets(name, stream):
    before, answered = stream.status(), answers(stream, "a")
    first, *later = before.tasks
    drain(stream)
    stream.rollback(1)
    assert stream.status().tasks == [first]
    stream.rollback(before.revision)
    assert (stream.status().queue, answers(stream, "a")) == (before.queue, answered)
    change = stream.forget(first)
    assert change.relearned == stream.status().tasks == later
    assert stream.verify(replay=change.revision).ok


@pytest.mark.parametrize("name", FORMATS + RECIPES)
def test_each_step_trains_the_tensors_that_it_did(name, stream, tmp_path):
    """As `dvc repro` runs it. Another processor rounds otherwise, and Adam magnifies that for a few numbers."""
    workspace = tmp_path / "workspace"
    subprocess.run([sys.executable, "-m", "dvc", "pull", "--quiet"], cwd=workspace, check=True)
    pulled = shutil.copytree(workspace / "lineage/steps", tmp_path / "pulled")
    steps = [path.parent.name for path in pulled.glob("*/step.json")]
    assert len(steps) >= 3
    for step in steps:
        outputs = [f"{step}/snapshot.safetensors", f"{step}/memory.safetensors"]
        for output in outputs:
            (workspace / "lineage/steps" / output).unlink()
        assert cli("-C", workspace, "replay-step", step).code == 0
        for output in outputs:
            then, now = load_file(pulled / output), load_file(workspace / "lineage/steps" / output)
            assert now.keys() == then.keys()
            for key in then.keys() - OLDER_THAN_THE_RELEASE.get(name, set()):
                slack = 1e-2 if (name, step, key) == LOGISTIC_BIAS else 2e-3
                close = torch.isclose(now[key], then[key], rtol=2e-3, atol=slack)
                assert close.sum() >= 0.99 * close.numel(), (output, key)
            shutil.copy(pulled / output, workspace / "lineage/steps" / output)


@pytest.mark.parametrize(("name", "answered"), [("minilm", "a at 12"), ("t5", "writes at 3"), ("gpt2", "a at 3")])
def test_an_export_answers_as_its_stream_did(name, answered, monkeypatch):
    monkeypatch.chdir(HERE / "format1")
    assert_holds(Export(HERE / "exports1" / name).predict(TEXTS), expected(f"format1/{name}")["answers"][answered])
