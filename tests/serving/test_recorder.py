"""What `serve --record` keeps, refuses and drops."""

import errno
import json
import os
import stat
from contextlib import suppress

import pytest

from qtuning.operations.recording import folder as folder_module
from qtuning.operations.recording.folder import Recording
from qtuning.serving import recorder
from tests.serving.test_app import wait_until
from tests.serving.test_releases import SECRET, learn_with_secret
from tests.streams import cli

TEXT = "the cat is red"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "WRITE_SECONDS", 0.02)
    return tmp_path / "recorded"


def kept(folder, part, task):
    return [row["text"] for row in getattr(Recording(folder), part)[task].rows()]


def everything(folder):
    """The server may delete a file meanwhile."""
    found = ""
    for path in folder.rglob("*.jsonl"):
        with suppress(FileNotFoundError):
            found += path.read_text()
    return found


def test_without_a_folder_nothing_is_kept_and_feedback_is_refused(serve, tmp_path):
    server = serve()
    server.predict(("a", "a rare text"))
    reply = server.correct(("a", TEXT, "animal"))
    assert (reply.status_code, "--record" in reply.text) == (404, True)
    assert not server.http.get("/v1/tasks").json()["feedback"]
    server.stop()
    assert not any(b"a rare text" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_two_servers_share_a_private_folder_that_the_commands_read(serve, stream, folder, tmp_path):
    servers = [serve(record=folder), serve(record=folder, at="1")]
    for number, server in enumerate(servers):
        server.predict(("a", f"my cat {number}"), ("a", " "))
        assert server.correct(("a", f"my cat {number}", "colour")).json() == {"accepted": 1}
    servers[0].predict(("a", "a shadow"), revision=1)
    servers[0].predict(("pairs", "red", "blue"))
    for server in servers:
        server.stop()
    assert sorted(kept(folder, "traffic", "a")) == kept(folder, "feedback", "a") == ["my cat 0", "my cat 1"]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.rglob("[!.]*")))
    row = json.loads((folder / "_traffic/pairs.jsonl").read_text())
    assert (row["text_pair"], row["prediction"]["label"]) == (
        "blue",
        stream.predict("pairs", ["red"], ["blue"])[0]["label"],
    )
    for source in (folder, folder / "_traffic/a.jsonl"):
        found = stream.evaluate("a", source).tasks["a"]
        assert (found.score, found.drift.rows) == (None, 2)
        assert {row.text for row in stream.review("a", source) if row.why == "next"} == {"my cat 0", "my cat 1"}
    assert cli("-C", tmp_path / "writer", "evaluate", "b", "--input", folder).code == 2
    assert stream.add("a", folder / "_feedback/a.jsonl", append=True).changes.added == 2


def test_each_bad_correction_refuses_its_whole_request(serve, folder):
    server, good = serve(record=folder), {"task": "a", "text": TEXT, "label": "animal"}
    for change, status, words in [
        ({"label": "Animals"}, 422, "items.1, for a: It has no label 'Animals'"),
        ({"task": "../c"}, 404, "no task"),
        ({"label": None}, 422, "exactly these fields besides the task: text, label."),
        ({"labels": ["animal"]}, 422, "exactly these fields"),
        ({"text_pair": "x"}, 422, "exactly these fields"),
        ({"task": "pairs"}, 422, "text, text_pair, label"),
        ({"text": " "}, 422, "the text is empty"),
        ({"label": 1}, 422, "items.1.label"),
    ]:
        reply = server.http.post("/v1/feedback", json={"items": [good, good | change]})
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    for headers in ({"Origin": "http://other.test"}, {"Sec-Fetch-Site": "cross-site"}):
        assert server.correct(("a", TEXT, "animal"), headers=headers).status_code == 403
    assert kept(folder, "feedback", "a") == []


def test_a_full_or_hanging_disk_costs_no_answer_and_feedback_gets_503(serve, folder, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    server = serve(record=folder)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        patch.setattr(recorder, "FEEDBACK_RESERVE", 2**62)
        reply = server.correct(("a", TEXT, "animal"))
        assert (reply.status_code, str(folder) in reply.text) == (503, False)
        assert server.predict(("a", "lost")).status_code == 200
        wait_until(lambda: server.metric("unrecorded_total") == 1)
    monkeypatch.setattr(recorder, "WAITING_CHARACTERS", 1000)
    with Recording(folder).traffic.locked(), Recording(folder).feedback.locked():
        assert all(server.predict(("a", "red " * 300)).status_code == 200 for _ in range(4))
        monkeypatch.setattr(folder_module, "LOCK_SECONDS", 0.05)
        assert server.correct(("a", TEXT, "animal")).status_code == 503
    assert server.metric("unrecorded_total") >= 2 and server.correct(("a", TEXT, "colour")).status_code == 200
    assert kept(folder, "feedback", "a") == [TEXT] and "lost" not in kept(folder, "traffic", "a")


def test_traffic_stays_within_its_size(serve, folder):
    server = serve(record=folder, record_bytes=2000)
    server.predict(*(("a", f"cat {number}") for number in range(100)))
    server.stop()
    assert Recording(folder).traffic_bytes <= 2000 and kept(folder, "traffic", "a")[-1] == "cat 99"


@pytest.mark.parametrize("running", [True, False], ids=["running", "started later"])
def test_a_server_drops_what_was_erased_or_forgotten_elsewhere(serve, stream, folder, running):
    learn_with_secret(stream, 3)
    server = serve(record=folder)
    server.predict(("c", SECRET.upper()), ("c", TEXT), ("b", "of b"), ("pairs", "of", "pairs"))
    server.correct(("c", SECRET, "animal"), ("c", TEXT, "animal"), ("b", "of b", "colour"))
    wait_until(lambda: kept(folder, "traffic", "pairs"))
    if not running:
        server.stop()
    stream.erase(containing=SECRET)
    stream.erase("b")
    stream.forget("pairs")
    server = server if running else serve(record=folder)
    server.poll()
    wait_until(lambda: not any(words in everything(folder).lower() for words in (SECRET, "of b", "pairs")))
    server.predict(("c", SECRET), ("c", "five"))
    assert server.correct(("c", SECRET, "animal")).status_code == 200
    server.stop()
    assert (kept(folder, "traffic", "c"), kept(folder, "feedback", "c")) == ([TEXT, "five"], [TEXT])
