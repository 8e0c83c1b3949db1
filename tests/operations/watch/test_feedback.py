"""Recorded corrections arrive once, in order, and never over a later decision."""

import shutil

import pytest

from qtuning.operations.recording.folder import Recording
from qtuning.operations.watch.seen import SEEN
from qtuning.operations.watch.tick import collect_once
from tests.drops import put
from tests.streams import drain, teach, workspace_of
from tests.tiny import tiny_tags

X, Y = "cat red one", "dog blue two"


@pytest.fixture
def folder(stream, tmp_path):
    stream.config({"gate.max_drop": 1})
    teach(stream, "a")
    return Recording.create(tmp_path / "recorded").root


def correct(folder, *pairs, task="a", truth="label"):
    rows = [{"text": text, truth: label, "revision": 2} for text, label in pairs]
    Recording(folder).feedback[task].append(rows, durable=False)


def collect(stream, source):
    return collect_once(workspace_of(stream), str(source), None, None, 0)


def tick(stream, source):
    assert not collect(stream, source).problems
    return [outcome.kind for outcome in drain(stream)]


def labels(stream, *texts):
    known = {row["text"]: row.get("label") for row in stream.rows("a")}
    return [known.get(text) for text in texts]


def fix(stream, text, label):
    stream.add("a", [{"text": text, "label": label}], append=True)
    drain(stream)


def test_a_batch_is_one_arrival_in_which_the_last_word_counts(stream, folder):
    fix(stream, X, "animal")
    correct(folder, (X, "colour"), (Y, "number"))
    correct(folder, (X.upper(), "animal"))
    assert (tick(stream, folder), tick(stream, folder)) == (["learn"], [])
    assert labels(stream, X, Y) == ["animal", "number"]


@pytest.mark.parametrize("mishap", ["none", "the watcher's record is lost", "the folder moves"])
def test_old_feedback_undoes_neither_a_fix_nor_a_rollback(stream, folder, mishap):
    correct(folder, (X, "colour"))
    tick(stream, folder)
    fix(stream, X, "animal")
    before = stream.status().revision
    correct(folder, (Y, "number"))
    tick(stream, folder)
    stream.rollback(before)
    if mishap == "the watcher's record is lost":
        shutil.rmtree(f"{stream.status().store}/{SEEN}")
    elif mishap == "the folder moves":
        folder = folder.rename(folder.with_name("moved"))
    correct(folder, ("five four", "number"))
    assert tick(stream, folder) == ["learn"] and labels(stream, X, Y, "five four") == ["animal", None, "number"]
    assert stream.status().held == ["a"]
    correct(folder, (X, "colour"))
    assert tick(stream, folder) == ["learn"] and labels(stream, X) == ["colour"]


def test_feedback_that_waited_yields_to_a_later_fix_and_follows_a_later_relabel(stream, folder):
    correct(folder, (X, "colour"), (Y, "colour"), ("five four", "number"))
    fix(stream, X, "animal")
    stream.relabel("a", "colour", "hue")
    stream.relabel("a", "number", drop=True)
    warnings = " ".join(collect(stream, folder).warnings)
    drain(stream)
    assert labels(stream, X, Y, "five four") == ["animal", "hue", None]
    assert "no longer fit the task's labels or columns were left out: 1" in warnings
    assert "older than another change to the same text were left out: 1" in warnings


def test_a_later_whole_file_wins_only_where_it_changed(stream, folder):
    rows = [{key: row[key] for key in ("text", "label", "split")} for row in stream.rows("a")]
    correct(folder, (rows[0]["text"], "animal"), (rows[1]["text"], "animal"))
    stream.add("a", [rows[0] | {"label": "colour"}, *rows[1:]])
    tick(stream, folder)
    assert [row["label"] for row in rows[:2]] == ["number", "colour"]
    assert labels(stream, rows[0]["text"], rows[1]["text"]) == ["colour", "animal"]


@pytest.mark.parametrize("command", ["retire", "forget"])
def test_feedback_waits_for_a_task_that_is_gone_and_does_not_bring_it_back(stream, folder, command):
    correct(folder, (X, "colour"))
    getattr(stream, command)("a")
    assert (tick(stream, folder), stream.status().tasks) == ([], [])
    stream.rollback(2)
    assert tick(stream, folder) == ["learn"] and labels(stream, X) == ["colour"]


def test_the_task_s_instructions_set_the_gate_and_broken_ones_lose_nothing(stream, folder):
    correct(folder, (X, "colour"))
    put(folder, "a.toml", b"[settings")
    assert "The feedback of a waits" in collect(stream, folder).problems[0]
    put(folder, "a.toml", b"[settings]\ngate.min_score = 1.0\ngate.min_recall = 1.0\n")
    correct(folder, *((row["text"], "number") for row in stream.rows("a")[:5]))
    assert tick(stream, folder) == ["hold"]
    put(folder, "a.toml", b"")
    correct(folder, (Y, "colour"))
    assert tick(stream, folder) == ["learn"] and stream.status().held == ["a"]
    stream.retry("a", force=True)
    drain(stream)
    assert labels(stream, X, Y) == ["colour", "colour"]


def test_several_labels_or_none_come_from_a_copy_in_a_bucket(stream, folder, bucket):
    stream.add("tags", tiny_tags())
    drain(stream)
    correct(folder, (X, ["colour", "animal"]), (Y, []), task="tags", truth="labels")
    put(f"{bucket}/in", "_feedback/tags.jsonl", (folder / "_feedback/tags.jsonl").read_bytes() + b'{"text": "ha')
    assert tick(stream, f"{bucket}/in") == ["learn"]
    assert [row["labels"] for row in stream.rows("tags") if row["text"] in (X, Y)] == [["animal", "colour"], []]


def test_an_erasure_in_the_watcher_s_workspace_reaches_feedback_that_the_store_never_had(stream, folder):
    tick(stream, folder)
    correct(folder, ("mail Zoe@example.org", "colour"), (X, "colour"))
    assert stream.erase(containing="zoe@", confirm=lambda change: False).recorded == 1
    assert stream.erase(containing="label", confirm=lambda change: False).recorded == 0
    assert b"Zoe" in (folder / "_feedback/a.jsonl").read_bytes()
    assert stream.erase(containing="zoe@").recorded == 1
    tick(stream, folder)
    assert b"Zoe" not in (folder / "_feedback/a.jsonl").read_bytes()
    assert labels(stream, "mail Zoe@example.org", X) == [None, "colour"]


def test_recorded_texts_join_the_pool_only_if_asked_in_batches_and_once(stream, folder):
    def record(*texts):
        rows = [{"text": text, "prediction": {"label": "animal"}, "revision": 2} for text in texts]
        Recording(folder).traffic["a"].append(rows, durable=False)

    def pool():
        return [row["text"] for row in stream.rows("a") if row["split"] == "unlabelled"]

    record(X, Y, f"{X}!", stream.rows("a")[0]["text"])
    assert tick(stream, folder) == []
    put(folder, "a.toml", b"pool_batch = 3")
    assert tick(stream, folder) == []
    record("five four")
    assert (tick(stream, folder), tick(stream, folder), pool()) == (["learn"], [], [X, Y, "five four"])
    assert not any(labels(stream, X, Y))
    stream.rollback(2)
    record("one", "two")
    assert tick(stream, folder) == []
    record("three")
    correct(folder, (X, "colour"))
    assert (tick(stream, folder), pool()) == (["learn"] * 2, ["one", "two", "three"])
