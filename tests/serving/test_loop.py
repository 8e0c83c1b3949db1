"""The whole loop, with the server as a process of its own."""

import contextlib
import subprocess
import sys

import httpx

from tests.serving.test_app import wait_until
from tests.streams import cli, drain, new_stream, rows
from tests.tiny import TOPICS, tiny_task


@contextlib.contextmanager
def serving(*arguments):
    """It ends with SIGKILL."""
    command = [sys.executable, "-m", "qtuning", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with httpx.Client(base_url=process.stdout.readline().split()[-1], timeout=60, trust_env=False) as http:
                yield http
        finally:
            process.kill()


def test_answers_feedback_a_better_version_its_release_and_a_rollback(tmp_path):
    def run(*arguments):
        done = cli("-C", tmp_path / "team", *arguments, "--json")
        assert done.code == 0, done.err
        return done.json

    def ask(task="topics", **fields):
        items = [{"task": task, "text": row["text"], **fields} for row in traffic]
        return [result["label"] for result in http.post("/v1/predict", json={"items": items}).json()["results"]]

    stream, recorded, traffic = new_stream(tmp_path / "team"), tmp_path / "recorded", tiny_task(60, 7).to_pylist()
    few = [
        {"text": f"{words[0]} {filler}", "label": topic} for topic, words in TOPICS.items() for filler in ("a", "it")
    ]
    stream.add("topics", {"train": few, "test": tiny_task(60, 8)})
    stream.add("other", rows(1))
    drain(stream)
    stream.tag("production")
    stream.predict("topics", ["cat"])  # It builds the graph, so that the server starts without torch.
    stream.clone(stream.status().store, tmp_path / "server")
    server = ("-C", tmp_path / "server", "serve", "--at", "production", "--record", recorded)

    with serving(*server) as http:
        first, other = ask(), ask("other")
        wait_until((recorded / "_traffic/other.jsonl").exists)
        for row in traffic[:45]:
            assert http.post("/v1/feedback", json={"items": [{"task": "topics", **row}]}).status_code == 200
    stream.add("other", rows(2), replace=True, settings={"gate.max_drop": 1})
    outcomes = run("watch", "--once", "--source", recorded, "--settle", "0s")
    assert [(one["task"], one["kind"]) for one in outcomes] == [("other", "learn"), ("topics", "learn")]
    assert len(stream.rows("topics")) == 6 + 60 + 45 and run("watch", "--once", "--source", recorded) == []

    difference = run("diff", "production", 5, "--task", "topics", "--input", recorded)
    compared, disagreement = difference["compared"]["topics"], difference["disagreements"]["topics"]
    assert compared["conclusive"] and compared["after"] > compared["before"]
    run("tag", "candidate", 5)
    with serving(*server) as http:
        better = ask(revision="candidate")
        assert disagreement["differing"] == sum(map(str.__ne__, first, better)) > 0 and ask() == first
        run("tag", "production", 5, "--task", "topics")
        wait_until(lambda: ask() == better)
        assert ask("other") == other != ask("other", revision="candidate")
        run("rollback", 3, "--task", "topics", "--yes")
        wait_until(lambda: ask() == first)
    assert run("watch", "--once", "--source", recorded) == [] and run("verify")["ok"]
