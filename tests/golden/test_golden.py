"""A store that a release wrote opens, whole, in every later one."""

import json
import shutil
from pathlib import Path

import pytest

from qtuning import Stream
from tests.golden.make import observe
from tests.streams import drain

HERE = Path(__file__).parent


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


@pytest.mark.parametrize("name", ["format1/minilm", "format1/t5", "format1/gpt2"])
def test_it_verifies_answers_the_same_and_learns_on(name, tmp_path, monkeypatch):
    monkeypatch.chdir((HERE / name).parent)
    stream = Stream.clone(shutil.copytree(HERE / name / "store", tmp_path / "store"), tmp_path / "workspace")
    assert stream.verify().ok
    assert_holds(observe(stream), json.loads((HERE / name / "expected.json").read_text()))
    assert [(outcome.task, outcome.kind) for outcome in drain(stream)] == [("waiting", "learn")]
    assert stream.verify().ok
