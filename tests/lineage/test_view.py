"""DVC itself judges the view."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from dvc.repo import Repo

from qtuning import Stream
from tests.streams import drain, new_stream, rows, teach


@pytest.fixture
def dvc(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))

    def run(folder, *arguments):
        done = subprocess.run(["dvc", *arguments], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_a_fresh_clone_pulls_is_clean_and_reproduces_a_step(bucket, tmp_path, dvc):
    stream = new_stream(tmp_path / "first", f"{bucket}/with space")
    teach(stream, "a", "b.v2", "c")
    stream.forget("b.v2")
    stream.rollback(1)
    folder = tmp_path / "a clone"
    clone = Stream.clone(f"{bucket}/with space", folder)
    a, b, c, again = (clone.show(number).steps[0] for number in (1, 2, 3, 4))

    dvc(folder, "pull")
    assert json.loads(dvc(folder, "status", "--json")) == {}
    graph = dvc(folder, "dag", "--dot")
    assert f'"learn@a-{a.step}" -> "learn@b_v2-{b.step}"' in graph
    assert f'"learn@a-{a.step}" -> "learn@c-{again.step}"' in graph
    metrics = json.loads(dvc(folder, "metrics", "show", "--json"))[""]["data"]
    assert len(metrics) == 4
    assert metrics[f"lineage/steps/{c.step}/metrics.json"]["data"]["score"] == c.scores.score

    outputs = [folder / "lineage/steps" / c.step / name for name in ("snapshot.safetensors", "memory.safetensors")]
    pulled = [path.read_bytes() for path in outputs]
    assert "Running stage" in dvc(folder, "repro", "--force", "--single-item", f"learn@c-{c.step}")
    assert [path.read_bytes() for path in outputs] == pulled
    assert clone.status().revision == 5


def test_the_view_follows_the_log_in_a_git_repository(tmp_path, dvc):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    folder = tmp_path / "it's #1, a stream"
    stream = new_stream(folder)
    for name in "ab":
        teach(stream, name)
        with Repo(str(folder)) as repo:
            repo.pull()
            assert repo.status() == {}
            assert len(repo.metrics.show()[""]["data"]) == stream.status().revision


def test_ingestion_does_not_wait_for_someones_dvc_command(tmp_path, dvc):
    stream = new_stream(tmp_path / "workspace")
    with Repo(str(tmp_path / "workspace")) as repo, repo.lock:
        stream.add("a", rows())
        assert drain(stream)[0].kind == "learn"
