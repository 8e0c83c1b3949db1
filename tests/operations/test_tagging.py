import json

import pytest

from qtuning import Export, InputError
from qtuning.errors import ErasedError
from tests.operations.erase.test_erasure import SECRET, dvc, texts, traces, with_secret
from tests.streams import answers, cli, drain, rows, teach, workspace_of


@pytest.fixture
def released(stream):
    """a and b are learned at 1 and 2, which 3 tags, and again at 4 and 5. Revision 6 releases b alone."""
    teach(stream, "a", "b")
    stream.tag("production")
    for name in "ab":
        stream.add(name, rows(ord(name) + 1000), replace=True)
    drain(stream)
    stream.tag("production", task="b", reason="better")
    return stream


def test_one_task_moves_and_every_reader_sees_the_mix(released, tmp_path):
    stream, at = released, {"a": 2, "b": 5}
    for task, number in at.items():
        assert answers(stream, task, "production") == answers(stream, task, number) != answers(stream, task, 7 - number)
        assert stream.rows(task, at="production") == stream.rows(task, at=number)
        assert stream.review(task, at="production") == stream.review(task, at=number)
        assert stream.evaluate(task, at="production") == stream.evaluate(task, at=number)
        assert stream.evaluate(at="production").tasks[task] == stream.evaluate(at=number).tasks[task]
        assert stream.show("production", task=task).steps == stream.show(number, task=task).steps
        assert stream.export(task, tmp_path / task, at="production").revision == number
        assert Export(tmp_path / task).predict(["five"]) == stream.predict(task, ["five"], at=number)
    assert (stream.diff(2, "production").changed, stream.diff("production").changed) == (["b"], ["a"])
    shown = stream.show("production")
    assert (shown.revision, shown.task_revisions, [step.arrival for step in shown.steps]) == (2, {"b": 5}, [4])


def test_a_release_is_logged_and_shown(released, tmp_path):
    status, entries, root = released.status(), released.log(task="b"), tmp_path / "workspace"
    assert (status.tags, status.releases) == ({"production": 2}, {"production": {"b": 5}})
    assert [(entry.kind, entry.reason) for entry in entries][-1] == ("tag", "better")
    assert [(entry.tags, entry.releases) for entry in entries[:2]] == [
        (["production"], {}),
        ([], {"production": ["b"]}),
    ]
    assert "production: revision 2, with b at revision 5" in cli("-C", root, "status").out
    assert "[production for b]" in cli("-C", root, "log").out
    assert cli("-C", root, "tag", "production", 5, "--task", "b").out.startswith("Already")
    released.report(tmp_path / "report.html")
    assert "revision 2, with b at revision 5" in (tmp_path / "report.html").read_text()


def test_a_tag_can_be_copied_begun_with_one_task_and_moved_whole(released):
    released.tag("staging", "production")
    released.tag("candidate", "production", task="b")
    released.tag("production", 4)
    status = released.status()
    assert status.tags == {"production": 4, "staging": 2, "candidate": 0}
    assert status.releases == {"staging": {"b": 5}, "candidate": {"b": 5}}
    with pytest.raises(InputError, match="`qtuning tag candidate --task a` releases it"):
        answers(released, "a", "candidate")
    for name in ("production", "new"):
        with pytest.raises(InputError, match="no task 'c'"):
            released.tag(name, task="c")
    assert "took b out of staging" in released.tag("staging", 1, task="b").summary
    assert list(released.evaluate(at="staging").tasks) == ["a"]


@pytest.mark.parametrize("task", [None, "b"])
def test_a_rollback_undoes_a_release_and_can_be_undone_itself(released, task):
    assert released.rollback(4, task="a").revision is None
    change = released.rollback(5, task=task)
    assert (change.releases, change.held, change.restored) == ({"production": {"b": (5, 2)}}, [], [])
    assert answers(released, "b", "production") == answers(released, "b", 2)
    released.rollback(6, task=task)
    assert released.status().releases == {"production": {"b": 5}}
    released.tag("production", 4)
    assert released.rollback(6, task=task).revision is None and released.status().tags == {"production": 4}


def test_a_rollback_to_the_tag_answers_as_the_tag_does(released):
    expected = {task: answers(released, task, "production") for task in "ab"}
    change = released.rollback("production")
    assert (change.restored, change.held, change.releases, change.warnings) == (["a"], ["a"], {}, ())
    assert {task: answers(released, task) for task in "ab"} == expected
    assert released.status().queue == released.show(2).queue and released.rollback("production").revision is None
    assert released.forget("a").relearned == ["b"] and released.verify().ok


def test_a_tag_on_an_erased_version_answers_from_that_version_without_the_rows(stream, tmp_path):
    teach(stream, "b")
    stream.add("a", with_secret(1))
    drain(stream)
    stream.tag("production")
    stream.config({"train.steps": 3})
    stream.add("a", with_secret(2), replace=True)
    drain(stream)
    stream.tag("latest")
    kept, root = [text for text in texts(stream, "a", at="production") if "@" not in text], tmp_path / "workspace"
    change = stream.erase(containing=SECRET)
    assert (change.relearned, change.relearned_by_tag) == (["a"], {"latest": ["a"], "production": ["a"]})
    assert texts(stream, "a", at="production") == kept != texts(stream, "a") and traces(root) == []
    assert answers(stream, "a", "latest") == answers(stream, "a") != answers(stream, "a", "production")
    (step,) = stream.show("production", task="a").steps
    assert (step.arrival, step.parent, step.settings["train.steps"]) == (2, stream.show(1).steps[0].step, 2)
    assert stream.status().tags == {"latest": 5, "production": 2}
    replayed = stream.verify(replay=change.revision)
    assert replayed.ok and len(replayed.replays) == 2
    assert f"a-{step.step}" in json.loads((root / "lineage/steps.json").read_text())["steps"]
    assert (dvc(root, "pull").returncode, dvc(root, "status", "-q").returncode) == (0, 0)
    with pytest.raises(ErasedError):
        answers(stream, "a", 2)

    stream.erase("a", containing=kept[0])
    assert texts(stream, "a", at="production") == [text for text in kept if kept[0] not in text]
    expected = answers(stream, "a", "production")
    stream.rollback("production")
    assert answers(stream, "a") == expected and stream.verify().ok


def test_no_release_goes_to_an_erased_version(stream):
    stream.add("a", with_secret(1))
    drain(stream)
    stream.tag("production")
    more = with_secret(1)["train"][:1] + rows(1)["train"].to_pylist() + rows(2)["train"].to_pylist()
    stream.add("a", more, replace=True)
    drain(stream)
    stream.tag("production", task="a")
    assert stream.erase(containing=SECRET).relearned_by_tag == {}
    with pytest.raises(ErasedError, match="erased at revision 5"):
        stream.tag("production", 1, task="a")
    assert stream.rollback(3).releases == {} and answers(stream, "a", "production")
    assert "that version was erased" in stream.tag("old", 1).warnings[0]
    assert not workspace_of(stream).head().relearned
