"""Appends and relabels, through the whole stream."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from qtuning import ReadOptions, Stream
from qtuning.errors import InputError
from qtuning.prompts.snapshot import Snapshot
from qtuning.prompts.start_queue import StartQueue
from qtuning.records import RowChanges
from tests.streams import answers, cli, drain, new_stream, rows, teach, workspace_of
from tests.tiny import tiny_generation, tiny_task, tiny_text

CAT, RED = [{"text": "cat cat", "label": "animal"}], [{"text": "red red", "label": "colour"}]


def texts(stream, task="a", **options):
    return [row["text"] for row in stream.rows(task, **options) if row["split"] == "train"]


def test_add_says_what_will_change_and_the_step_what_did(abc, tmp_path):
    first = abc.rows("a")[0]
    lines = [f"{first['text'].upper()},animal", "cat cat,animal", "it,", ",", *(f"my {n},thing" for n in range(5))]
    (tmp_path / "more.csv").write_text("\n".join(["text,label", *lines]))
    command = ["-C", tmp_path / "workspace", "add", "a", tmp_path / "more.csv", "--append", "--reason", "week 2"]
    dry = cli(*command, "--dry-run")
    assert "rows added: 6, corrected: 1" in dry.out and "new labels: thing" in dry.out
    assert "without a label were skipped: 1" in dry.err and abc.status().pending == []
    added = cli(*command, "--yes", "--json").json
    assert (added["queued"], added["unlabelled"], added["rows"]) == (
        True,
        1,
        {"train": 17, "validation": 0, "test": 10},
    )
    drain(abc)
    shown = abc.show()
    assert (shown.reason, shown.steps[0].rows, shown.steps[0].edit.base) == ("week 2", added["rows"], 1)
    assert abc.rows("a")[0] == first | {"label": "animal"} != first
    assert "thing" in answers(abc, "a")[0]["probabilities"] and "thing" not in shown.summary
    assert "changes no row" in cli(*command).out and abc.status().pending == []


def test_two_appends_at_once_both_count(store_url, tmp_path, shortcuts):
    teach(stream := new_stream(tmp_path / "one", store_url), "a")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda more: Stream(tmp_path / "one").add("a", more, append=True), [CAT, RED, CAT, RED]))
    drain(stream)
    assert sorted(texts(stream)[12:]) == ["cat cat", "red red"]


def test_an_append_builds_on_what_a_rollback_restored_and_dvc_reproduces_each_merge(tmp_path):
    teach(stream := new_stream(tmp_path / "one"), "a")
    stream.add("a", CAT, append=True)
    drain(stream)
    stream.rollback(1)
    stream.add("a", RED, append=True)
    drain(stream)
    assert (texts(stream)[12:], stream.status().held) == (["red red"], ["a"])
    stream.retry("a")
    drain(stream)
    assert (texts(stream)[12:], texts(stream, at=2)[12:]) == (["red red", "cat cat"], ["cat cat"])

    Stream.clone(stream.status().store, clone := tmp_path / "clone")
    subprocess.run([sys.executable, "-m", "dvc", "pull", "--quiet"], cwd=clone, check=True)
    for step in (stream.show(number).steps[0].step for number in (2, 6)):
        logged = (output := clone / f"lineage/steps/{step}/snapshot.safetensors").read_bytes()
        output.unlink()
        assert cli("-C", clone, "replay-step", step).code == 0 and output.read_bytes() == logged
    assert subprocess.run([sys.executable, "-m", "dvc", "status", "--quiet"], cwd=clone).returncode == 0


def test_forget_and_replay_cross_appended_versions(stream, tmp_path):
    never = new_stream(tmp_path / "never")
    teach(stream, "b")
    for each in (stream, never):
        teach(each, "a")
        each.add("a", CAT, append=True)
        each.relabel("a", "number", "figure")
        drain(each)
    change = stream.forget("b")
    assert (stream.rows("a"), answers(stream, "a")) == (never.rows("a"), answers(never, "a"))
    assert stream.verify(replay=change.revision).ok


def test_a_correction_starts_from_nothing_that_the_old_prompt_learned(stream):
    def depth():
        return Snapshot.from_bytes(
            workspace_of(stream).store.objects.get(workspace_of(stream).head().task("a").snapshot)
        ).prompt.depth

    teach(stream, "a")
    stream.add("a", CAT, append=True, settings={"train.steps": 0})
    drain(stream)
    assert stream.show().steps[0].training.started_from == "a" and depth().any()
    stream.add("a", [CAT[0] | {"label": "colour"}], append=True)
    drain(stream)
    assert stream.show().steps[0].training.started_from is None and not depth().any()
    head = workspace_of(stream).head()
    memory = head.objects.get(head.state.memory)
    queue = StartQueue.from_bytes(memory)
    torch.testing.assert_close([entry.parts for entry in queue.entries], [queue.origin])


def test_an_append_inherits_settings_and_columns(stream, tmp_path):
    odd = [{"Body": row["text"], "Desk": row["label"], "topic": "x"} for row in tiny_task().to_pylist()]
    stream.add("a", odd, options=ReadOptions(text="Body", label="Desk"), settings={"seed": 4, "train.steps": 1})
    stream.add("a", [{"Body": "cat cat", "Desk": "animal", "topic": "x"}], append=True, settings={"train.steps": 3})
    stream.add("a", RED, append=True)
    drain(stream)
    (step,) = stream.show().steps
    assert (step.settings["seed"], step.settings["train.steps"], list(step.by_label)) == (
        4,
        3,
        ["animal", "colour", "number"],
    )
    assert texts(stream)[-2:] == ["cat cat", "red red"]


def test_an_edit_that_changes_no_row_publishes_no_prompt(abc):
    for more in (CAT, [{"text": "CAT  cat", "label": "animal"}]):
        assert abc.add("a", more, append=True).queued
    outcomes = drain(abc)
    assert [outcome.kind for outcome in outcomes] == ["learn", "skip"]
    assert (abc.show().queue, abc.show().steps, abc.status().pending) == (abc.show(4).queue, [], [])
    assert not abc.relabel("a", "animal", "animal").queued


def test_a_held_append_outlasts_later_appends_and_whole_files_but_not_a_replacement(abc):
    abc.add("a", {"test": [{"text": "cat", "label": "never"}]}, append=True, settings={"gate.min_score": 1})
    abc.add("a", RED, append=True)
    assert ([outcome.kind for outcome in drain(abc)], abc.status().held) == (["hold", "learn"], ["a"])
    abc.add("a", {"train": [*rows(97)["train"].to_pylist(), *CAT], "test": rows(97)["test"]})
    assert ([outcome.kind for outcome in drain(abc)], abc.status().held) == (["learn"], ["a"])
    abc.add("a", rows(5), replace=True)
    drain(abc)
    assert abc.status().held == []


def test_with_no_live_version_an_append_is_the_first(stream):
    assert "whole task" in stream.add("a", tiny_task(), append=True).warnings[0]
    assert any("whole task" in warning for warning in drain(stream)[0].warnings)
    assert {row["split"] for row in stream.rows("a")} == {"train", "test"}


@pytest.mark.parametrize("name", ["more/test.csv", "more"])
def test_a_test_file_alone_is_appended_as_test_rows(abc, tmp_path, name):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/test.csv").write_text("text,label\ncat cat,animal\n")
    assert abc.add("a", tmp_path / name, append=True).rows == {"train": 12, "validation": 0, "test": 10}


@pytest.mark.parametrize(
    "table", [tiny_generation(), tiny_text(), tiny_task(pairs=True)], ids=["target", "text", "pairs"]
)
def test_every_kind_of_task_takes_its_own_rows_back_and_one_more(tmp_path, shortcuts, table):
    stream = new_stream(tmp_path, family="t5")
    stream.add("a", table)
    drain(stream)
    before = stream.rows("a", output=tmp_path / "rows.csv")
    assert not stream.add("a", tmp_path / "rows.csv", append=True).queued
    assert stream.add("a", [dict.fromkeys(table.column_names, "animal")], append=True).changes == RowChanges(added=1)
    assert drain(stream)[0].kind == "learn" and len(stream.rows("a")) == len(before) + 1


def test_relabel_from_the_command_line(abc, tmp_path):
    run = cli("-C", tmp_path / "workspace", "relabel", "a", "colour", " hue ", "--json")
    assert {key: value for key, value in run.json["changes"].items() if value} == {
        "corrected": 7,
        "new_labels": ["hue"],
    }
    assert "dropped: 7" in cli("-C", tmp_path / "workspace", "relabel", "a", "number", "--drop").out
    drain(abc)
    assert list(answers(abc, "a")[0]["probabilities"]) == ["animal", "hue"]
    assert "dropped 'number' from arrival 4" in cli("-C", tmp_path / "workspace", "show", "--task", "a").out


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda stream: stream.relabel("a", "color", "hue"), "no label 'color'. Did you mean 'colour'"),
        (lambda stream: stream.relabel("a", "colour"), "one of the two"),
        (lambda stream: stream.relabel("a", "colour", " "), "label is empty"),
        (lambda stream: stream.relabel("z", "colour", "hue"), "no task 'z'"),
        (lambda stream: stream.add("a", [{"text": "cat", "label": ""}], append=True), "no row with a label"),
        (lambda stream: stream.add("a", [{"text": "cat"}], append=True), "have text, but the task has text and label"),
        (lambda stream: stream.add("a", [{"text": "", "label": "x"}], append=True), "text is empty"),
    ],
)
def test_a_bad_edit_names_its_cause_and_adds_nothing(abc, edit, cause):
    with pytest.raises(InputError, match=cause):
        edit(abc)
    assert abc.status().pending == []


def test_a_task_whose_rows_are_damaged_can_be_replaced_and_holds_its_appends(abc, tmp_path):
    abc.add("a", CAT, append=True)
    store = workspace_of(abc).store
    store.backend.replace(store.inbox.get(1).data.train.key, b"damaged")
    shutil.rmtree(tmp_path / "workspace/.qtuning/cache")
    for append in (True, False):
        with pytest.raises(InputError, match=r"is damaged.*--replace"):
            abc.add("a", tiny_task(), append=append)
    abc.add("a", rows(5), replace=True)
    assert [outcome.kind for outcome in drain(abc)] == ["hold", "learn"]


@pytest.mark.parametrize(
    ("more", "updates"),
    [(CAT, 4), ([{"text": "my my", "label": "new"}], 6), (tiny_task(36, 7), 9)],
)
def test_only_a_few_more_rows_of_known_labels_take_fewer_updates(tmp_path, shortcuts, more, updates):
    teach(stream := new_stream(tmp_path / "one", train__steps="auto"), "a")
    stream.add("a", more, append=True)
    drain(stream)
    assert stream.show().steps[0].training.steps == updates
