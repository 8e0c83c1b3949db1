"""What a release wrote opens, whole, in every later one, answers as it did, and learns on."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from qtuning import Export, InputError, Stream
from qtuning.training.train import METHOD
from tests.golden.make import TEXTS, observe
from tests.streams import answers, cli, drain, teach

HERE = Path(__file__).parent
FORMATS = ["format1/minilm", "format1/t5", "format1/gpt2"]
METHODS = [f"recipe{number}/{family}" for number in (1, 2) for family in ("bert", "t5", "gpt2")]
"""Stores of every kind of task, trained by the first two methods."""
STORES = [*FORMATS, "format2/bert", "format3/bert", *METHODS]
OBSOLETE = ("recipe", "newest_recipe")


@pytest.fixture
def stream(name, tmp_path, monkeypatch):
    """A copy. Afterwards, every file that the release wrote must still be there as it was."""
    yield cloned(name, tmp_path, monkeypatch)
    original = HERE / name / "store"
    for path in filter(Path.is_file, original.rglob("*")):
        assert (tmp_path / "store" / path.relative_to(original)).read_bytes() == path.read_bytes()


def cloned(name, tmp_path, monkeypatch):
    monkeypatch.chdir((HERE / name).parent)
    return Stream.clone(shutil.copytree(HERE / name / "store", tmp_path / "store"), tmp_path / "workspace")


def expected(name):
    return json.loads((HERE / name / "expected.json").read_text())


def assert_holds(found, expected):
    """Keys may have been added since, and another processor rounds otherwise."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            if key not in OBSOLETE:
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


@pytest.mark.parametrize("name", ["format3/bert"])
def test_format_3_keeps_its_releases_pools_and_erased_rows(name, stream):
    assert list(stream.status().releases["production"]) == ["few"] and stream.show(task="few").steps[0].forced
    assert stream.evaluate().tasks["named"].score is None and stream.show(task="places").steps[0].training.drew_on == (
        "dates",
    )
    assert {row["split"] for row in stream.rows("named")} == {"unlabelled"}
    again = [{"text": "red zoe@example.org", "label": "colour"}, {"text": "a blue blue thing", "label": "colour"}]
    assert stream.add("private", again, append=True).erased == 1
    assert_holds(Export(HERE / name / "export").predict(TEXTS), expected(name)["answers"]["dates at 7"])


@pytest.mark.parametrize("name", STORES)
def test_it_verifies_answers_the_same_and_learns_on(name, stream):
    assert stream.verify().ok
    assert_holds(observe(stream), expected(name))
    tasks = [*expected(name)["status"]["pending"], "new"]
    assert [(outcome.task, outcome.kind) for outcome in teach(stream, "new")] == [(task, "learn") for task in tasks]
    assert stream.show(task="new").steps[0].versions["method"] == str(METHOD)
    (replay,) = (verified := stream.verify(replay=stream.status().revision)).replays
    assert verified.ok and replay.differences == []
    assert_holds(observe(stream)["answers"], expected(name)["answers"])


@pytest.mark.parametrize("name", FORMATS + METHODS)
def test_it_rolls_back_and_forgets(name, stream):
    before = stream.status()
    first, *later = before.tasks
    answered = answers(stream, first)
    drain(stream)
    stream.rollback(1)
    assert stream.status().tasks == [first]
    stream.rollback(before.revision)
    assert (stream.status().queue, answers(stream, first)) == (before.queue, answered)
    change = stream.forget(first)
    assert change.relearned == stream.status().tasks == later
    assert stream.verify(replay=change.revision).ok


@pytest.mark.parametrize("name", STORES)
def test_it_erases_a_row_and_learns_on(name, tmp_path, monkeypatch):
    stream = cloned(name, tmp_path, monkeypatch)
    drain(stream)
    task = stream.status().tasks[0]
    texts = [row["text"] for row in stream.rows(task) if row["split"] == "train"]
    text = max(texts, key=len)
    stream.erase(containing=text, reason="on request")
    assert text not in [row["text"] for row in stream.rows(task)] and answers(stream, task)
    assert teach(stream, "new")[-1].kind == "learn" and stream.verify().ok


@pytest.mark.parametrize(("name", "method"), [("format1/t5", 1), ("recipe2/bert", 2)])
def test_replay_and_dvc_name_the_release_that_trained_a_step(name, method, stream, tmp_path):
    step, workspace = stream.show(1).steps[0], tmp_path / "workspace"
    release = (
        f"Another release trained this step: qtuning 0.1.0 (method {method}, source {step.versions['source'][:8]})"
    )
    assert stream.verify(replay=1).replays[0].differences[0].startswith(release)
    subprocess.run([sys.executable, "-m", "dvc", "pull", "--quiet"], cwd=workspace, check=True)
    (output := workspace / f"lineage/steps/{step.step}/snapshot.safetensors").unlink()
    run = cli("-C", workspace, "replay-step", step.step)
    assert run.code != 0 and release in " ".join(run.err.split()) and not output.exists()


@pytest.mark.parametrize(("name", "answered"), [("minilm", "a at 12"), ("t5", "writes at 3"), ("gpt2", "a at 3")])
def test_an_export_answers_as_its_stream_did(name, answered, monkeypatch):
    monkeypatch.chdir(HERE / "format1")
    assert_holds(Export(HERE / "exports1" / name).predict(TEXTS), expected(f"format1/{name}")["answers"][answered])
