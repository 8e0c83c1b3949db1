import pytest

from qtuning.errors import NotFoundError
from qtuning.operations.ingest.stages import Stages
from tests.streams import answers, cli, drain, new_stream, rows, teach, workspace_of


def test_rollback_restores_everything_and_holds_what_it_undid(stream):
    teach(stream, "a")
    then, settings = stream.status(), stream.config()
    stream.config({"queue.size": 5})
    teach(stream, "b", "c")
    stream.tag("production")
    stream.config({"threads": 1})

    change = stream.rollback(1, reason="bad data")
    assert (change.removed, change.held, change.settings) == (["b", "c"], ["b", "c"], {"queue.size": (5, 2)})
    assert "production" in change.warnings[0]
    now = stream.status()
    assert (now.queue, now.tasks, now.held, now.tags) == (then.queue, ["a"], ["b", "c"], {"production": 4})
    assert stream.config() == settings | {"threads": 1}
    assert drain(stream) == []
    assert (stream.log()[-1].restores, stream.log()[-1].reason) == (1, "bad data")


def test_a_rollback_can_be_rolled_back(abc):
    before, expected = abc.status(), answers(abc, "c")
    abc.rollback(0)
    abc.retry("b")
    abc.rollback(3)
    after = abc.status()
    assert (after.queue, after.tasks, after.held, after.pending) == (before.queue, before.tasks, [], [])
    assert answers(abc, "c") == expected


def test_retrying_what_was_undone_makes_the_same_stream(abc):
    before = abc.status().queue
    abc.rollback(1)
    abc.add("d", rows())
    abc.retry("c")
    abc.retry("b")
    assert abc.status().pending == ["b", "c", "d"]
    drain(abc)
    assert abc.show(abc.status().revision - 1).queue == before


def test_nothing_changes_unless_confirmed_or_needed(abc):
    assert abc.rollback(1, confirm=lambda change: False).revision is None
    assert abc.rollback(3).revision is None
    assert abc.forget("a", confirm=lambda change: False).relearned == ["b", "c"]
    assert abc.status().revision == 3


def test_one_tasks_snapshot_goes_back_alone(abc):
    old = answers(abc, "a")
    abc.add("a", rows(7), replace=True)
    teach(abc, "d")
    queue, later = abc.status().queue, answers(abc, "d")
    assert abc.rollback(3, task="a").restored == ["a"]
    assert (answers(abc, "a"), answers(abc, "d"), abc.status().queue) == (old, later, queue)
    assert abc.rollback(1, task="b").removed == ["b"]
    assert (abc.status().tasks, abc.status().held) == (["a", "c", "d"], ["b", "a"])
    with pytest.raises(NotFoundError):
        abc.rollback(1, task="never")


def test_forget_gives_the_stream_that_never_saw_the_task(abc, tmp_path):
    teach(abc, "d")
    never = new_stream(tmp_path / "never")
    teach(never, "a", "c", "d")
    change = abc.forget("b")
    assert (change.revision, change.relearned) == (5, ["c", "d"])
    assert "History still holds" in change.warnings[0]
    assert (abc.status().queue, abc.status().tasks, abc.status().held) == (never.status().queue, ["a", "c", "d"], [])
    assert all(answers(abc, name) == answers(never, name) for name in "acd")
    assert len(answers(abc, "b", at=4)) == 3
    assert drain(abc) == [] and abc.verify(replay=5).ok


def test_forget_also_cleans_the_queue_of_a_retired_task(abc, tmp_path):
    never = new_stream(tmp_path / "never")
    teach(never, "b", "c")
    abc.rollback(0, task="a")
    abc.forget("a")
    assert abc.status().queue == never.status().queue


def test_the_old_head_answers_until_forget_is_whole(abc, monkeypatch):
    before, learn = abc.status(), Stages.learn

    def fail_at_the_last(self, job):
        assert abc.status() == before
        if job.task == "c":
            raise KeyboardInterrupt
        return learn(self, job)

    monkeypatch.setattr(Stages, "learn", fail_at_the_last)
    with pytest.raises(KeyboardInterrupt):
        abc.forget("a")
    assert abc.status() == before


def test_discard_drops_what_is_held_or_waiting_and_add_brings_it_back(abc):
    abc.rollback(2)
    abc.add("d", rows(1))
    abc.add("e", rows(2))
    abc.discard("c")
    abc.discard("d")
    assert (abc.status().held, abc.status().pending) == ([], ["e"])
    assert [outcome.task for outcome in drain(abc)] == ["e"]
    assert abc.add("d", rows(1)).queued
    for undo in (abc.retry, abc.discard):
        with pytest.raises(NotFoundError):
            undo("a")


def test_adding_held_data_again_points_to_retry(abc):
    abc.rollback(2)
    added = abc.add("c", rows(ord("c")))
    assert not added.queued and "qtuning retry c" in added.warnings[-1]


def test_forget_finds_the_task_under_a_snapshot_that_came_back_alone(stream, tmp_path):
    never = new_stream(tmp_path / "never")
    teach(never, "b")
    teach(stream, "a", "b")
    stream.rollback(0)
    stream.rollback(2, task="b")
    assert stream.forget("a").relearned == ["b"]
    assert answers(stream, "b") == answers(never, "b")
    with pytest.raises(NotFoundError):
        stream.forget("a")


def test_forget_leaves_a_snapshot_that_never_rested_on_the_task(stream):
    teach(stream, "b")
    stream.rollback(0)
    teach(stream, "a")
    stream.rollback(1, task="b")
    assert stream.forget("a").relearned == []
    assert answers(stream, "b") == answers(stream, "b", at=1)


def test_forget_holds_the_tasks_waiting_arrivals_and_retry_skips_no_other(abc):
    for seed, name in enumerate("dae"):
        abc.add(name, rows(seed), replace=True)
    run = cli("-C", workspace_of(abc).root, "forget", "a", "--yes")
    assert "held until retry or discard: a" in run.out
    assert (abc.status().pending, list(abc.status().held_reasons)) == (["d", "e"], ["a"])
    assert not abc.add("a", rows(1), replace=True).queued
    abc.retry("a")
    assert [outcome.task for outcome in drain(abc)] == ["d", "a", "e"]


def test_forget_gives_each_later_score_before_and_after(abc):
    before = abc.evaluate().tasks
    change = abc.forget("a")
    after = abc.evaluate().tasks
    assert change.scores == {name: (before[name].score, after[name].score) for name in "bc"}
    printed = cli("-C", workspace_of(abc).root, "forget", "b", "--yes").out
    assert f"c, from {after['c'].score:.3f} to {abc.evaluate().tasks['c'].score:.3f}" in printed
