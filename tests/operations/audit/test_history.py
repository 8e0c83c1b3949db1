from datetime import timedelta

import numpy as np
import pytest

from qtuning.errors import InputError, NotFoundError
from qtuning.operations.audit.difference import movement
from tests.streams import answers, drain, rows, teach
from tests.tiny import tiny_task


def test_show_says_what_made_a_prompt(stream, tmp_path, monkeypatch):
    stream.config({"queue.eviction": "fifo"})
    teach(stream, "a", "b")
    (tmp_path / "c.csv").write_text(
        "text,label\n" + "".join(f"{r['text']},{r['label']}\n" for r in tiny_task().to_pylist())
    )
    monkeypatch.setenv("QTUNING_ACTOR", "supplier")
    stream.add("c", tmp_path / "c.csv", settings={"seed": 5})
    monkeypatch.setenv("QTUNING_ACTOR", "scheduler")
    drain(stream)
    stream.tag("later")
    (step,) = stream.show(task="c").steps
    assert (step.added_by, step.started_by, step.settings["seed"]) == ("supplier", "scheduler", 5)
    assert step.origin.endswith("c.csv") and step.rows["train"] + step.rows["test"] == 24
    assert step.eviction.dropped == ("a",)
    assert step.model == stream.status().model and {"torch", "source"} <= step.versions.keys()
    assert step.parent == stream.show(3).steps[0].step
    assert stream.show().steps == []


def test_diff_covers_tasks_scores_settings_and_memory(abc):
    abc.config({"seed": 3})
    abc.add("a", rows(9), replace=True)
    drain(abc)
    found = abc.diff(2, 5)
    assert (found.added, found.removed, found.changed, found.settings) == (["c"], [], ["a"], {"seed": (0, 3)})
    assert found.scores["c"][0] is None and "b" not in found.scores
    assert found.queue.distance > 0 and found.prefix.distance > 0
    assert (abc.diff(3, 4).queue.distance, abc.diff(3, 0).removed) == (0, ["a", "b", "c"])


def test_movement_is_relative():
    assert movement(np.array([[3.0, 0]]), np.array([[3.0, 0], [0, 4]])).distance == pytest.approx(0.8)


def test_log_filters_by_task_and_time(abc):
    abc.rollback(1)
    times = [entry.time for entry in abc.log()]
    assert [(entry.revision, entry.kind) for entry in abc.log(task="b")] == [(2, "learn"), (4, "rollback")]
    assert [entry.revision for entry in abc.log(task="a")] == [1]
    assert [entry.revision for entry in abc.log(since=times[2], until=times[3].replace(tzinfo=None))] == [2, 3]
    assert abc.log(since=times[-1] + timedelta(seconds=1)) == []
    assert [list(entry.scores) for entry in abc.log(scores=True)] == [[], ["a"], ["a", "b"], ["a", "b", "c"], ["a"]]


def test_a_tag_names_a_revision_and_can_move(abc):
    abc.tag("v1.0", 1)
    assert list(abc.evaluate(at="v1.0").tasks) == ["a"]
    assert abc.tag("v1.0", 1).revision is None
    abc.tag("v1.0", 2)
    assert answers(abc, "b", at="v1.0") == answers(abc, "b")
    for name in ("12", "-1", "", "two words"):
        with pytest.raises(InputError):
            abc.tag(name)
    for revision in ("v2", 99, -1):
        with pytest.raises(NotFoundError):
            abc.show(revision)


def test_fresh_rows_are_scored_and_nothing_is_published(abc):
    drifted = [{"text": row["text"], "label": "new label"} for row in tiny_task(6).to_pylist()]
    result = abc.evaluate("a", drifted)
    assert (result.tasks["a"].score, result.tasks["a"].rows, result.backward_transfer) == (0, 6, None)
    assert "few" in result.warnings[0]
    assert abc.status().revision == 3
