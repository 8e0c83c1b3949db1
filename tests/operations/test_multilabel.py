"""A task with several labels a row, through its whole life."""

import csv
import json
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtuning import Export, ReadOptions
from qtuning.errors import DataError, ModelError
from qtuning.tasks.labels import label_counts, schema_of
from qtuning.tasks.splits import hold_out
from tests.streams import cli, drain, new_stream, rows, teach, workspace_of
from tests.tiny import tiny_tags

DATA = {"train": tiny_tags(96), "test": tiny_tags(32, 1)}


@pytest.fixture
def tags(stream):
    stream.add("t", DATA)
    drain(stream)
    return stream


def run(stream, *arguments):
    result = cli("-C", workspace_of(stream).root, *arguments)
    assert result.code == 0, result.err
    return result


def labels_by_text(stream):
    return {row["text"]: row["labels"] for row in stream.rows("t")}


def test_it_learns_answers_and_exports(tags, tmp_path):
    scores = tags.evaluate().tasks["t"]
    assert scores.score == scores.metrics["micro_f1"] > 0.75 and {"macro_f1", "exact_match"} < scores.metrics.keys()
    answers = tags.predict("t", texts := [row["text"] for row in DATA["test"]])
    assert {0, 1, 2} <= {len(answer["labels"]) for answer in answers} and "label" not in answers[0]
    assert max(sum(answer["probabilities"].values()) for answer in answers) > 1.5
    tags.export("t", tmp_path / "export")
    assert Export(tmp_path / "export").predict(texts) == answers
    spoken = run(tags, "predict", "t", *texts).out.splitlines()
    assert [line.startswith("(no label)") for line in spoken] == [not answer["labels"] for answer in answers]
    assert tags.verify(replay=1).ok


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
def test_its_rows_and_answers_go_to_files_and_come_back(tags, tmp_path, suffix):
    tags.rows("t", output=(path := tmp_path / f"rows.{suffix}"))
    assert not tags.add("t", path, append=True).queued
    scored = tags.evaluate("t", path).tasks["t"]
    assert (scored.rows, scored.left_out) == (32, 96)
    run(tags, "predict", "t", "--input", path, "--output", answered := tmp_path / f"answers.{suffix}")
    assert tags.evaluate("t", answered).average == 1


def test_an_append_corrects_adds_and_leaves_unanswered_rows(tags, tmp_path):
    first, second = (row["text"] for row in DATA["train"][1:3])
    typed = [(first, "[]"), (second, "[animal, “number”]"), ("fish", "animal"), ("not yet", ""), ("x", '["new"]')]
    with (path := tmp_path / "more.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "labels"), *typed])
    added = tags.add("t", path, append=True)
    assert (added.changes.corrected, added.changes.added, added.changes.new_labels, added.unlabelled) == (
        2,
        2,
        ("new",),
        1,
    )
    drain(tags)
    now = labels_by_text(tags)
    assert [now.get(text) for text, _ in typed] == [[], ["animal", "number"], ["animal"], None, ["new"]]
    assert tags.diff(1, 2).compared["t"].before == tags.evaluate(at=1).average
    tags.rollback(1)
    assert labels_by_text(tags)[first] == ["animal"]


def test_a_separator_is_remembered_for_later_rows(stream):
    joined = [{"text": row["text"], "label": ";".join(row["labels"]) or "none"} for row in DATA["train"]]
    stream.add("t", joined, options=ReadOptions(label_separator=";"))
    assert stream.add("t", [{"text": "z", "label": "colour; animal"}], append=True).changes.new_labels == ()
    drain(stream)
    assert labels_by_text(stream)["z"] == ["animal", "colour"] and stream.evaluate("t", joined).average > 0.7


def test_relabel_renames_merges_and_drops_a_label_but_no_row(tags):
    before = labels_by_text(tags)
    tags.config({"gate.max_drop": 0.2})
    tags.relabel("t", "animal", "pet"), tags.relabel("t", "number", "colour"), tags.relabel("t", "pet", drop=True)
    assert [outcome.kind for outcome in drain(tags)] == ["learn"] * 3
    assert labels_by_text(tags) == {
        text: ["colour"] * bool({"colour", "number"} & {*had}) for text, had in before.items()
    }
    assert tags.diff(1, 3).compared["t"].before == tags.evaluate(at=1).average
    with pytest.raises(DataError, match="no label in training"):
        tags.relabel("t", "colour", drop=True)


def test_review_finds_a_wrong_row_and_its_file_mends_it(stream, tmp_path):
    wrong = {"text": "cat dog horse bird the a is", "labels": ["number"]}
    stream.add("t", DATA | {"train": [*DATA["train"], wrong]})
    drain(stream)
    found = {row.text: row for row in stream.review("t", [{"text": "red fish"}], output=tmp_path / "review.jsonl")}
    assert (found[wrong["text"]].why, found[wrong["text"]].predicted) == ("suspect", ["animal"])
    assert (found["red fish"].why, found["red fish"].labels) == ("next", None)
    assert "number" in next(line for line in run(stream, "review", "t").out.splitlines() if wrong["text"] in line)
    listed = [json.loads(line) for line in (tmp_path / "review.jsonl").read_text().splitlines()]
    mended = [row | {"labels": row["predicted"]} if row["text"] == wrong["text"] else row for row in listed]
    added = stream.add("t", mended, append=True)
    assert (added.changes.corrected, added.changes.added, added.unlabelled) == (1, 0, 1)


def test_the_gate_reads_each_labels_recall(stream):
    data = DATA | {"test": [*DATA["test"], {"text": "x", "labels": ["unseen"]}]}
    stream.add("t", data, settings={"gate.min_recall": 0.1})
    assert "recall of 'unseen' is 0.000" in drain(stream)[0].reason


@pytest.mark.parametrize("use", ["start", "attend"])
def test_it_shares_a_stream_with_other_kinds_and_takes_pairs_and_validation_rows(tmp_path, shortcuts, use):
    stream = new_stream(tmp_path, queue__use=use)
    teach(stream, "a", "b")
    paired = {
        split: [row | {"text_pair": "it"} for row in tiny_tags(16, seed)]
        for seed, split in enumerate(("train", "dev", "test"))
    }
    stream.add("t", DATA), stream.add("pairs", paired), stream.add("c", rows())
    assert [outcome.kind for outcome in drain(stream)] == ["learn"] * 3
    assert stream.review("pairs") and stream.evaluate().backward_transfer == 0
    assert stream.forget("a").relearned == ["b", "t", "pairs", "c"] and "labels" in stream.predict("t", ["cat"])[0]


def test_what_cannot_hold_several_labels_says_why(tmp_path, abc):
    with pytest.raises(ModelError, match="needs a decision on each label"):
        new_stream(tmp_path / "t5", family="t5").add("t", DATA)
    with pytest.raises(DataError, match="several labels, but the task has one a row"):
        abc.add("a", DATA["train"], append=True)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sets(st.sampled_from("abcde"), max_size=3).map(sorted), min_size=1, max_size=40))
def test_a_split_keeps_each_label_in_training_whatever_the_order(lists):
    table = pa.table(
        {"text": [f"text {n // 2 if n < 6 else n}" for n in range(len(lists))], "labels": lists},
        schema_of(["text", "labels"]),
    )
    train, test = hold_out(table, 0)
    assert label_counts(train).keys() == label_counts(table).keys() and len(train) + len(test) == len(table)
    assert not set(train["text"].to_pylist()) & set(test["text"].to_pylist())
    assert Counter(hold_out(table.take(list(reversed(range(len(table))))), 0)[1]["text"].to_pylist()) == Counter(
        test["text"].to_pylist()
    )


def test_a_split_gives_rare_labels_to_both_sides():
    lists = [["common", f"rare{n // 2}"] for n in range(12)] + [["common"]] * 70 + [[]] * 18
    _, test = hold_out(pa.table({"text": list(map(str, range(100))), "labels": lists}), 0)
    assert label_counts(test) == {"common": 16, **{f"rare{n}": 1 for n in range(6)}} and len(test) == 20
