"""An entity task through its whole life, beside a task with labels."""

import csv
import json
import shutil

import openpyxl
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load

from qtuning import Export, Stream
from qtuning.errors import ModelError
from qtuning.tasks.entities.markup import marked_up
from tests.streams import cli, drain, new_stream, teach, workspace_of
from tests.tiny import tiny_entities

TEXT = "my red and cat dog is it"
MARKED = "my [red](colour) and [cat dog](animal) is it"
SECRET = {"text": "zoe is my fish", "entities": [{"start": 10, "end": 14, "label": "animal"}]}


def rows(seed, *more):
    return {"train": [*tiny_entities(100, seed).to_pylist(), *more], "test": tiny_entities(24, 100 + seed)}


def marked(stream, task="first", **where):
    return marked_up(TEXT, stream.predict(task, [TEXT], **where)[0]["entities"])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Revisions 1 to 3 learn first, a task with labels, and second."""
    stream = new_stream(folder := tmp_path_factory.mktemp("entities") / "stream", train__steps="auto")
    stream.add("first", rows(1, SECRET))
    teach(stream, "labels")
    stream.add("second", rows(2))
    drain(stream)
    return folder


@pytest.fixture
def stream(original, tmp_path, shortcuts):
    return Stream(shutil.copytree(original, tmp_path / "stream"))


def run(stream, *arguments):
    result = cli("-C", workspace_of(stream).root, *arguments)
    assert result.code == 0, result.err
    return result


def test_both_engines_and_an_export_give_the_same_spans(stream, tmp_path):
    texts, answers = [TEXT, "", "one and the horse " * 100], []
    for engine in ("torch", "onnx"):
        stream.config({"engine": engine})
        answers.append(Stream(tmp_path / "stream").predict("first", texts))
    stream.export("first", tmp_path / "export")
    expected = [[pytest.approx(one, abs=1e-3) for one in answer["entities"]] for answer in answers[0]]
    for other in (answers[1], Export(tmp_path / "export").predict(texts)):
        assert [answer["entities"] for answer in other] == expected
    assert marked(stream) == MARKED and answers[0][2]["entities"][-1]["end"] > 1700
    assert all(TEXT[one["start"] : one["end"]] == one["text"] for one in answers[0][0]["entities"])
    assert run(stream, "predict", "first", TEXT).out.startswith("colour: red (")


def test_a_file_is_answered_and_scored(stream, tmp_path):
    (source := tmp_path / "new.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows(7)["train"]))
    for name in ("out.parquet", "out.csv"):
        run(stream, "predict", "first", "--input", source, "--output", tmp_path / name)
    answered = pq.read_table(tmp_path / "out.parquet").to_pylist()
    with (tmp_path / "out.csv").open() as file:
        assert [json.loads(row["entities"]) for row in csv.DictReader(file)] == [row["entities"] for row in answered]
    assert answered[1]["entities"][0]["label"] == rows(7)["train"][1]["entities"][0]["label"]
    found = stream.evaluate("first", source).tasks["first"]
    assert found.metric == "micro_f1" and found.score > 0.9 and found.by_label["animal"].recall > 0.8
    assert "precision" in run(stream, "evaluate", "first").out


def test_a_review_is_edited_in_a_spreadsheet_and_appended(stream, tmp_path):
    wrong = {"text": "a green to", "entities": [{"start": 2, "end": 7, "label": "number"}]}
    stream.add("first", [wrong], append=True)
    drain(stream)
    listed = stream.review("first", [{"text": "of five it"}], output=(path := tmp_path / "review.xlsx"))
    assert (listed[0].why, listed[0].entities) == ("next", None)
    book = openpyxl.load_workbook(path)
    lines = {line[0].value: line for line in book.active.iter_rows(min_row=2)}
    assert [cell.value for cell in lines[wrong["text"]][1:]] == [
        "a [green](number) to",
        "a [green](colour) to",
        "suspect",
    ]
    for text in ("of five it", wrong["text"]):
        lines[text][1].value = lines[text][2].value
    book.save(path)
    changes = stream.add("first", path, append=True).changes
    assert (changes.added, changes.corrected, [one.kind for one in drain(stream)]) == (1, 1, ["learn"])
    assert "of [five](number) it" in [marked_up(row["text"], row["entities"]) for row in stream.rows("first")]
    assert "number: five" in run(stream, "review", "second", "--input", path).out


def test_relabel_diff_the_gate_and_rollback(stream):
    stream.relabel("first", "colour", "shade")
    stream.relabel("first", "animal", drop=True)
    assert [one.kind for one in drain(stream)] == ["learn", "learn"]
    assert marked(stream) == "my [red](shade) and cat dog is it"
    assert stream.diff(3, 4).compared["first"].broken == []
    stream.rollback(3)
    assert marked(stream) == MARKED
    blanked = [row | {"entities": row["entities"][:0]} for row in rows(1)["train"][8:]]
    stream.add("first", blanked, append=True)
    (held,) = drain(stream)
    assert held.kind == "hold" and "on the same" in held.reason
    stream.discard("first")
    stream.add("first", blanked, append=True)
    drain(stream)
    stream.retry("first", force=True, reason="to see the difference")
    (forced,) = drain(stream)
    assert "(no entity)" in run(stream, "diff", 3, forced.revision).out


def test_show_transfer_erase_and_forget_follow_what_was_passed_on(stream, tmp_path):
    def directions(folder):
        files = (path.read_bytes() for path in folder.rglob("*") if path.is_file())
        memories = [load(data) for data in files if data[8:10] == b'{"' and data[4:8] == bytes(4)]
        return {row.tobytes() for one in memories for row in one.get("directions", ()) if row.any()}

    assert stream.show(task="second").steps[0].training.drew_on == ("first",)
    assert "drew on" in run(stream, "show", "--task", "second").out
    assert stream.evaluate("second", transfer=True).tasks["second"].alone_score is not None
    head = workspace_of(stream).at(1)
    learned = {row.tobytes() for row in load(head.objects.get(head.state.memory))["directions"]}
    assert learned <= directions(tmp_path)
    assert stream.erase(containing=["zoe"]).relearned == ["first"]
    assert learned.isdisjoint(directions(tmp_path)) and marked(stream) == MARKED and stream.verify().ok
    assert stream.add("first", [SECRET, *rows(9)["train"][:2]], append=True).erased == 1
    assert "second" in stream.forget("first").relearned
    assert stream.show(task="second").steps[0].training.drew_on == ()


def test_a_model_that_writes_names_the_one_to_use_and_learns_that_there_is_nothing_to_write(tmp_path, shortcuts):
    stream = new_stream(tmp_path, family="t5", train__steps=1)
    with pytest.raises(ModelError, match="on an encoder, such as the default model, intfloat/e5-small-v2"):
        stream.add("a", rows(1))
    table = [{"text": row["text"], "target": "cat" if row["entities"] else ""} for row in rows(1)["train"]]
    stream.add("a", table)
    assert [one.kind for one in drain(stream)] == ["learn"]
    assert sum(row["target"] == "" for row in stream.rows("a")) == 25
