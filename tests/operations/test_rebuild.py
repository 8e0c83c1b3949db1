from itertools import count

import pytest

from qtuning import InputError, Stream
from qtuning.flows import launcher
from qtuning.operations.ingest.ingestion import Ingestion
from tests.learners import tiny_pin
from tests.operations.test_faults import Killed, die_at
from tests.streams import cli, drain, new_stream, rows, teach
from tests.tiny import tiny_generation


@pytest.fixture(autouse=True)
def without_prefect(monkeypatch, shortcuts):
    monkeypatch.setattr(launcher, "launch_ingest", lambda workspace, **_: Ingestion(workspace).drain())


def test_it_brings_the_live_tasks_over_and_then_only_what_changed(abc, tmp_path):
    abc.add("a", rows(7)["train"], append=True, settings={"seed": 5})
    abc.config({"unsure.keep": 0.9})
    drain(abc)
    files = {path: path.read_bytes() for path in (tmp_path / "workspace/store").rglob("*") if path.is_file()}
    command = ["-C", tmp_path / "workspace", "rebuild", tmp_path / "new", "--model", tiny_pin("t5").id]
    assert "to bring over" in cli(*command, "--dry-run").out and not (tmp_path / "new").exists()
    found, new = cli(*command, "--set", "queue.size=3", "--json").json["tasks"], Stream(tmp_path / "new")
    assert files == {path: path.read_bytes() for path in (tmp_path / "workspace/store").rglob("*") if path.is_file()}
    assert list(found) == new.status().tasks == ["b", "c", "a"]
    for task, scores in found.items():
        assert new.rows(task) == abc.rows(task)
        assert [scores["before"], scores["after"]] == [side.evaluate(task).average for side in (abc, new)]
    settings = new.show(task="a").steps[0].settings
    assert [settings[key] for key in ("seed", "queue.size", "unsure.keep", "train.batch_size")] == [5, 3, 0.9, 8]
    assert all("from revision 5" in (entry.reason or entry.summary) for entry in new.log())

    new.add("c", rows(8)["train"], append=True)
    teach(abc, "d")
    abc.retire("b")
    again = abc.rebuild(tmp_path / "new")
    assert ([name for name, task in again.tasks.items() if task.changed], again.retired) == (["d"], ["b"])
    assert len(new.rows("c")) > len(abc.rows("c"))
    abc.rollback(6)
    assert abc.rebuild(tmp_path / "new").tasks["b"].after is not None and "b" in new.status().tasks
    revision = new.status().revision
    assert cli(*command).code == 0 and new.status().revision == revision


def test_what_cannot_work_is_named_before_any_work(tmp_path):
    stream = new_stream(tmp_path / "old", family="t5")
    for name in ("first", "second"):
        stream.add(name, tiny_generation())
    teach(stream, "labels")
    with pytest.raises(InputError, match=r"(?s)cannot learn:\nfirst: .*\nsecond: "):
        stream.rebuild(tmp_path / "new", model=tiny_pin().id)
    assert not (tmp_path / "new").exists()
    with pytest.raises(InputError, match="not rebuilt from this one"):
        stream.rebuild(tmp_path / "old")
    with pytest.raises(InputError, match="already holds a stream"):
        stream.rebuild(tmp_path / "new", store=tmp_path / "old/store")
    run = cli("-C", tmp_path / "old", "rebuild", tmp_path / "new", "--set", "gate.min_score=1")
    assert (run.code, "held: It scored" in run.out) == (1, True)
    for other in ({"model": tiny_pin("gpt2").id}, {"settings": {"queue.size": 9}}, {"store": tmp_path / "elsewhere"}):
        with pytest.raises(InputError, match="rebuilt with another"):
            stream.rebuild(tmp_path / "new", **other)


def test_it_resumes_after_a_death(stream, tmp_path):
    teach(stream, "a", "b")
    for fatal in count(0, 5):
        with pytest.MonkeyPatch.context() as patch:
            die_at(patch, fatal, reads=False)
            try:
                stream.rebuild(tmp_path / str(fatal))
                break
            except Killed:
                pass
        assert all(task.after == task.before for task in stream.rebuild(tmp_path / str(fatal)).tasks.values())
        assert [entry.task for entry in Stream(tmp_path / str(fatal)).log()] == [None, "a", "b"]
    assert fatal > 40
