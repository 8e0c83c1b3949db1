import shutil

import pytest

from qtuning import Stream
from qtuning.errors import NotFoundError, SettingError, TrainingError
from qtuning.operations.ingest import due
from qtuning.operations.ingest.ingestion import Ingestion
from qtuning.operations.scores import backward_transfer, forward_transfer
from qtuning.store.backend import open_backend
from tests.streams import answers, drain, new_stream, rows, teach, workspace_of
from tests.tiny import tiny_task


def test_a_stream_learns_through_dvc_and_a_clone_answers_the_same(store_url, tmp_path):
    stream = new_stream(tmp_path / "first", store_url)
    teach(stream, "a")
    first = answers(stream, "a")
    outcomes = teach(stream, "b", "c")
    assert [outcome.eviction is not None for outcome in outcomes] == [False, True]

    clone = Stream.clone(store_url, tmp_path / "second")
    assert clone.status() == stream.status()
    assert (clone.status().tasks, clone.status().queue.rows, clone.status().queue.capacity) == (["a", "b", "c"], 4, 4)
    assert answers(clone, "a") == first
    assert answers(clone, "c") == answers(stream, "c")
    evaluation = clone.evaluate()
    assert evaluation.backward_transfer == 0
    assert {n: t.score for n, t in evaluation.tasks.items()} == {n: s.score for n, s in outcomes[-1].scores.items()}
    assert clone.verify().ok


def test_a_workspace_and_its_store_can_move(abc, tmp_path):
    expected = answers(abc, "b")
    shutil.move(tmp_path / "workspace", tmp_path / "moved")
    assert answers(Stream(tmp_path / "moved"), "b") == expected


def test_only_a_repeat_of_the_latest_version_does_nothing(stream):
    queued = [stream.add("a", rows(seed), replace=True).queued for seed in (1, 1, 2, 1)]
    assert queued == [True, False, True, True]
    assert [outcome.arrival for outcome in drain(stream)] == [1, 2, 3]
    assert not stream.add("a", rows(1)).queued
    assert stream.add("a", rows(1), settings={"train.steps": 1}).queued
    assert stream.status().tasks == ["a"]


def test_an_old_version_stays_reachable(abc):
    old = answers(abc, "a")
    abc.add("a", rows(7), replace=True)
    drain(abc)
    assert answers(abc, "a") != old == answers(abc, "a", at=3)
    with pytest.raises(NotFoundError, match="no task 'c' at revision 2"):
        answers(abc, "c", at=2)


def test_a_tasks_settings_apply_to_it_alone(stream):
    stream.add("a", rows(), settings={"train.steps": "1"})
    teach(stream, "b")
    assert [stream.show(number).steps[0].training.steps for number in (1, 2)] == [1, 2]
    with pytest.raises(SettingError, match="whole stream"):
        stream.add("c", rows(), settings={"queue.size": 9})


def test_a_smaller_queue_takes_effect_at_the_next_arrival(stream):
    stream.config({"queue.size": 4})
    teach(stream, "a", "b", "c", "d")
    stream.config({"queue.size": 2})
    teach(stream, "e")
    assert stream.status().queue.rows == 4


def test_past_the_budget_the_longest_unchecked_are_run_and_the_rest_carried(stream):
    stream.config({"evaluation.budget": 18})
    outcomes = teach(stream, *"abcde")
    run = ["".join(name for name, logged in outcome.scores.items() if not logged.carried) for outcome in outcomes]
    assert run == ["a", "ab", "abc", "abd", "ace"]
    assert list(outcomes[-1].scores) == list("abcde")
    stream.config({"evaluation.budget": "all"})
    assert not any(logged.carried for logged in teach(stream, "f")[0].scores.values())


def test_the_automatic_budget_grows_until_every_score_is_from_today_s_libraries(stream, monkeypatch):
    def run(*names):
        outcomes = teach(stream, *names)
        return ["".join(name for name, logged in one.scores.items() if not logged.carried) for one in outcomes]

    monkeypatch.setattr(due, "USUAL_ROWS", 5)  # Each task has 9 test rows, and still takes its turn.
    monkeypatch.setattr(due, "MOST_ROWS", 18)
    assert run(*"abcd") == ["a", "ab", "ac", "bd"]
    monkeypatch.setitem(due.versions(), "torch", "99")
    assert run(*"efg") == ["ace", "bdf", "ag"]


def test_test_rows_have_no_say_in_training(tmp_path, shortcuts):
    snapshots = set()
    for seed in (1, 2):
        stream = new_stream(tmp_path / str(seed))
        stream.add("a", {"train": tiny_task(12), "test": tiny_task(9, seed)})
        drain(stream)
        snapshots.add(stream.show().steps[0].snapshot)
    assert len(snapshots) == 1


def wrong_labels(table):
    return table.set_column(1, "label", table["label"].take([*range(1, len(table)), 0]))


def test_a_low_score_is_held_and_blocks_nothing(abc):
    before = abc.status().queue
    abc.add("bad", {"train": tiny_task(), "test": wrong_labels(tiny_task(9, 1))}, settings={"gate.min_score": 0.9})
    (outcome,) = drain(abc)
    assert outcome.kind == "hold" and "below gate.min_score=0.9" in outcome.reason
    assert (abc.status().queue, abc.status().held_reasons) == (before, {"bad": outcome.reason})
    assert [outcome.kind for outcome in teach(abc, "d")] == ["learn"]


def test_a_worse_version_is_held_and_a_better_one_clears_it(stream):
    stream.config({"gate.max_drop": 0.2})
    test = tiny_task(30, 1)
    stream.add("a", {"train": tiny_task(60), "test": test})
    stream.add("a", {"train": wrong_labels(tiny_task(60)), "test": test}, replace=True)
    outcomes = drain(stream)
    assert [outcome.kind for outcome in outcomes] == ["learn", "hold"] and "gate.max_drop" in outcomes[1].reason
    assert answers(stream, "a") == answers(stream, "a", at=2)
    stream.add("a", {"train": tiny_task(63), "test": test})
    assert drain(stream)[0].kind == "learn"
    assert stream.status().held == []


def test_a_nan_is_never_published(stream):
    stream.add("a", rows(), settings={"train.rate": 1e30, "train.steps": 5})
    (outcome,) = drain(stream)
    assert outcome.kind == "hold"
    assert (stream.status().tasks, stream.status().queue.rows) == ([], 0)


def test_a_damaged_arrival_is_held_and_blocks_nothing(tmp_path):
    stream = new_stream(tmp_path)
    for seed, name in enumerate("abc"):
        stream.add(name, rows(seed))
    store = workspace_of(stream).store
    store.backend.replace(store.inbox.get(1).data.train.key, b"damaged")
    store.backend.replace(store.inbox.key(2), b"damaged")
    assert [(outcome.task, outcome.kind) for outcome in drain(stream)] == [
        ("a", "hold"),
        ("arrival-2", "hold"),
        ("c", "learn"),
    ]


def test_an_entry_holds_no_rows_and_does_not_grow(stream):
    class Failing(Ingestion):
        def learn(self, job):
            raise TrainingError("The row 'my secret text' is odd.")

    teach(stream, *(f"task{number}" for number in range(10)))
    stream.add("late", rows())
    drain(stream, Failing)
    backend = open_backend(stream.status().store)
    entries = [backend.read(key) for key in sorted(backend.keys("log/"))]
    assert len(entries[10]) - len(entries[1]) < 16
    assert b"secret" not in entries[11]


def test_transfer_follows_its_definitions():
    learned, now = {"a": 0.9, "b": 0.8, "c": 0.7}, {"a": 0.5, "b": 0.8, "c": 0.7}
    assert backward_transfer(learned, now) == pytest.approx(-0.2)
    assert forward_transfer(learned, {"a": 0.8, "b": 0.5, "c": None}) == pytest.approx(0.2)
