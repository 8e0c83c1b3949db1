"""A task from its labels' names and unlabelled texts, as it gains labelled rows."""

import json
from itertools import permutations
from statistics import fmean

import pytest

from qtuning import Export, InputError, Stream
from qtuning.errors import ModelError
from qtuning.operations.versions import rows_of
from qtuning.tasks.label_names import descriptions_in
from qtuning.tasks.reader import Sources, read_task
from qtuning.training.task import Task
from tests.drops import put
from tests.streams import cli, drain, new_stream, workspace_of
from tests.tiny import TOPICS, tiny_entities, tiny_tags, tiny_task

NAMES = {topic: " ".join(words) for topic, words in TOPICS.items()}
POOL = tiny_task(90, 7)["text"].to_pylist()
FRESH = tiny_task(60, 8)


@pytest.fixture
def stream(tmp_path, shortcuts):
    return new_stream(tmp_path / "stream")


@pytest.fixture
def started(stream):
    stream.add("t", labels=NAMES, unlabelled=POOL)
    drain(stream)
    return stream


def stored(stream):
    return rows_of(workspace_of(stream).head(), "t")


def run(stream, *arguments):
    result = cli("-C", workspace_of(stream).root, *arguments)
    assert result.code == 0, result.err
    return result


def collect(stream, source):
    from qtuning.operations.watch.tick import collect_once

    collect_once(workspace_of(stream), str(source), None, None, 0)
    return [outcome.kind for outcome in drain(stream)]


def test_names_and_a_pool_answer_and_everything_copes_with_no_score(stream, tmp_path):
    (names := tmp_path / "queues.csv").write_text(
        "Queue;Description\n" + "".join(f"{k};{v}\n" for k, v in NAMES.items())
    )
    (inbox := tmp_path / "inbox.csv").write_text("id,Body\n" + "".join(f"{n},{text}\n" for n, text in enumerate(POOL)))
    assert "90 unlabelled rows" in run(stream, "add", "t", "--labels", names, "--unlabelled", inbox).out
    (outcome,) = drain(stream)
    assert outcome.scores["t"].score is None and "no score" in outcome.warnings[0]
    assert stream.evaluate("t", FRESH).average > 0.8
    evaluation = run(stream, "evaluate", "--json").json
    assert (evaluation["average"], evaluation["tasks"]["t"]["score"]) == (None, None)
    assert "no score" in stream.log()[-1].summary and stream.verify(replay=1).replays[0].identical
    for arguments in (["status"], ["show"], ["log", "--scores"], ["evaluate", "--transfer"], ["diff", 0, 1]):
        assert "None" not in run(stream, *arguments).out
    stream.report(tmp_path / "report.html")
    stream.export("t", tmp_path / "export")
    assert (
        "no score" in (tmp_path / "report.html").read_text()
        and "no score" in (tmp_path / "export/README.md").read_text()
    )
    assert Export(tmp_path / "export").predict(POOL[:3]) == stream.predict("t", POOL[:3])
    assert "Nothing to do" in run(stream, "add", "t", "--labels", names, "--unlabelled", inbox).out
    stream.add("gated", labels=NAMES, settings={"gate.min_score": 0.1})
    assert "cannot meet gate.min_score" in drain(stream)[0].reason


def test_review_draws_on_the_pool_and_a_test_split_fills_without_a_trained_row(started, tmp_path):
    truth, trained = {row["text"]: row for row in tiny_task(90, 7).to_pylist()}, set()
    for size, estimated in ((6, True), (4, True), (35, False)):
        picked = [row for row in started.review("t", limit=size) if row.why == "next"]
        started.add("t", [truth[row.text] for row in picked], append=True)
        (outcome,) = drain(started)
        rows = stored(started)
        assert (outcome.scores["t"].estimated, bool(len(rows.test))) == (estimated, not estimated)
        assert 0.5 < outcome.scores["t"].score <= 1 and trained.isdisjoint(rows.test["text"].to_pylist())
        trained.update(rows.train["text"].to_pylist())
    assert (rows.size, len(rows.test)) == (45, 9)
    assert not set(Task.of("t", rows).pool["text"].to_pylist()) & {*trained, *rows.test["text"].to_pylist()}
    labelled = [row for row in started.rows("t") if row["split"] != "unlabelled"]
    started.add("t", [truth[row["text"]] for row in labelled] + FRESH.to_pylist())
    drain(started)
    assert trained.isdisjoint(stored(started).test["text"].to_pylist()) and len(stored(started).unlabelled) == 90
    started.rows("t", output=tmp_path / "all.csv")
    assert read_task(tmp_path / "all.csv").counts == stored(started).counts


def test_a_small_task_trains_on_all_of_its_rows_and_wrong_ones_are_still_held(stream):
    stream.add("t", tiny_task(15))
    (outcome,) = drain(stream)
    assert stored(stream).counts == {"train": 15, "validation": 0, "test": 0} and outcome.scores["t"].estimated
    assert "cross-validat" in stream.log()[-1].summary and stream.evaluate().tasks["t"].estimated
    labels = sorted(TOPICS)
    stream.add(
        "t", [row | {"label": labels[n // 3 % 3]} for n, row in enumerate(tiny_task(15).to_pylist())], append=True
    )
    assert "cross-validated score" in drain(stream)[0].reason
    stream.add("one_each", tiny_task(3))
    assert drain(stream)[0].scores["one_each"].score is None


def test_a_label_joins_by_its_name_and_can_be_renamed(stream):
    stream.add("t", [row for row in tiny_task(45).to_pylist() if row["label"] != "number"])
    drain(stream)
    assert stream.add("t", labels={"number": NAMES["number"]}, append=True).changes.new_labels == ("number",)
    assert [outcome.kind for outcome in drain(stream)] == ["learn"]
    assert stream.evaluate("t", FRESH).tasks["t"].by_label["number"].recall > 0.6
    stream.relabel("t", "number", "two")
    drain(stream)
    assert descriptions_in(stored(stream).names) == {"two": NAMES["number"]}
    numbers = [row | {"label": "two"} for row in FRESH.to_pylist() if row["label"] == "number"]
    assert stream.evaluate("t", numbers).average > 0.5


def test_a_pool_given_again_takes_the_old_ones_place_and_all_else_stays(started):
    started.add("t", tiny_task(6), unlabelled=["my appended cat", POOL[0].upper()], append=True)
    assert started.add("t", unlabelled=POOL[:50]).changes.unlabelled == 40
    drain(started)
    rows = stored(started)
    assert (rows.size, rows.unlabelled["text"].to_pylist()) == (6, [*POOL[:50], "my appended cat"])
    started.add("t", labels={"animal": "", "colour": "red blue"})
    drain(started)
    assert stored(started).labels == sorted(TOPICS) and stored(started).size == 6
    started.rollback(1)
    with pytest.raises(InputError, match="lose the label 'number'"):
        started.add("t", labels=["animal", "colour"])


def test_erase_reaches_the_pool_and_the_descriptions(started, tmp_path):
    started.add("t", labels={"colour": "red like zoe"}, unlabelled=["zoe has a cat"], append=True)
    started.add("t", tiny_task(6), append=True)
    drain(started)
    assert started.erase(containing=["zoe"]).relearned == ["t"]
    assert "zoe" not in json.dumps([table.to_pylist() for table in stored(started).tables.values()])
    assert started.add("t", unlabelled=["Zoe has a cat", "a new dog"], append=True).erased == 1
    assert started.verify().ok


@pytest.mark.parametrize("append", [False, True])
def test_a_watched_folder_holds_names_and_a_pool(stream, tmp_path, append):
    source = tmp_path / "source"
    put(source, "t.toml", f"append = {str(append).lower()}".encode())
    put(source, "t/labels.txt", "\n".join(TOPICS).encode())
    put(source, "t/unlabelled.txt", "\n".join(POOL[:60]).encode())
    assert collect(stream, source) == ["learn"]
    stream.add("t", tiny_task(6), append=True)
    put(source, "t/unlabelled_2.txt", "\n".join(POOL[60:]).encode())
    assert collect(stream, source) == ["learn", "learn"]
    assert stored(stream).counts == {"train": 6, "validation": 0, "test": 0, "unlabelled": 90}
    assert collect(stream, source) == []


def test_another_tools_labels_file_is_left_out_and_rows_in_one_are_rows(tmp_path):
    put(tmp_path, "a/train.csv", b"text,label\n" + b"".join(b"t%d,%d\n" % (n, n % 2) for n in range(20)))
    put(tmp_path, "a/labels.txt", b"negative\npositive\n")
    put(tmp_path, "b/labels.csv", (tmp_path / "a/train.csv").read_bytes())
    assert read_task(tmp_path / "a").labels == read_task(tmp_path / "b").labels == ["0", "1"]
    assert "was left out" in read_task(tmp_path / "a").notes[-1]
    put(tmp_path, "bare.csv", b"billing\nlost card\n")
    assert read_task(Sources(labels=tmp_path / "bare.csv")).labels == ["billing", "lost card"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"labels": ["0", "1", "billing"]}, "names '0', '1' cannot tell"),
        ({"labels": ["LABEL_0", "LABEL_1"]}, "cannot tell the model"),
        ({"labels": ["only"]}, "only one label"),
        ({"unlabelled": POOL}, "name its labels with --labels"),
        ({"source": tiny_entities(), "labels": ["a b"]}, "one label each"),
        ({"source": tiny_task(pairs=True), "unlabelled": POOL}, "but the task has text and text_pair"),
        ({}, "Give the task's rows"),
    ],
)
def test_what_cannot_be_learned_is_refused(stream, given, cause):
    with pytest.raises(InputError, match=cause):
        stream.add("t", **given)
    assert stream.status().pending == []


def test_several_labels_a_row_learn_from_a_pool_until_it_is_erased(stream):
    rows, texts = {"train": tiny_tags(16), "test": tiny_tags(16, 1)}, [row["text"] for row in tiny_tags(4, 3)]
    stream.add("t", rows)
    drain(stream)

    def probabilities():
        return [share for answer in stream.predict("t", texts) for share in answer["probabilities"].values()]

    alone = pytest.approx(probabilities(), abs=1e-4)
    stream.rollback(0)
    stream.add("t", rows, unlabelled=[f"{row['text']} zoe@example.org" for row in tiny_tags(64, 2)])
    (outcome,) = drain(stream)
    assert not any("did not use" in warning for warning in outcome.warnings)
    assert probabilities() != alone and stream.verify(replay=outcome.revision).replays[0].identical
    stream.erase(containing="zoe@example.org", reason="on request")
    assert probabilities() == alone


def test_other_kinds_and_models_say_that_they_did_not_use_a_pool(stream, tmp_path):
    stream.add("t", tiny_entities(40), unlabelled=POOL)
    assert any("did not use" in warning for warning in drain(stream)[0].warnings)
    writer = new_stream(tmp_path / "t5", family="t5", train__steps=1)
    with pytest.raises(ModelError, match="only from its rows"):
        writer.add("t", labels=NAMES)
    writer.add("t", tiny_task(6), unlabelled=POOL)
    (outcome,) = drain(writer)
    assert outcome.scores["t"].estimated and any("did not use" in warning for warning in outcome.warnings)


def test_rebuild_brings_the_names_and_the_pool(started, tmp_path, monkeypatch):
    monkeypatch.setattr("qtuning.flows.launcher.launch_ingest", lambda workspace, **_: drain(Stream(workspace.root)))
    assert started.rebuild(tmp_path / "new").tasks["t"].held_because is None
    assert stored(Stream(tmp_path / "new")).tables == stored(started).tables


def test_the_estimate_from_two_rows_a_label_is_near_the_score_on_fresh_rows(stream):
    stream.add("few", tiny_task(6, 7))
    (outcome,) = drain(stream)
    estimate = outcome.scores["few"]
    assert estimate.estimated and estimate.score == pytest.approx(stream.evaluate("few", FRESH).average, abs=0.35)


@pytest.mark.parametrize("pool", [None, POOL], ids=["names alone", "with a pool"])
@pytest.mark.parametrize("labelled", [[], [0], [0, 3], [0, 1, 3, 4]], ids=str)
def test_every_command_works_while_some_labels_have_no_row(stream, tmp_path, pool, labelled):
    stream.add("t", labels=NAMES, unlabelled=pool)
    if labelled:
        stream.add("t", FRESH.take(labelled), append=True)
    assert {outcome.kind for outcome in drain(stream)} == {"learn"}
    (texts := tmp_path / "texts.csv").write_text("text\n" + "\n".join(POOL))
    for arguments in (
        ["review", "t", "--output", tmp_path / "first.xlsx"],
        ["review", "t", "--input", texts],
        ["rows", "t", "--output", tmp_path / "rows.csv"],
        ["evaluate", "t", *(["--input", texts] if pool else [])],
        ["evaluate", "--transfer"],
        ["diff", 1, "--input", texts],
        ["route", POOL[0]],
        ["export", "t", tmp_path / "export", "--format", "onnx"],
        ["report", "-o", tmp_path / "report.html"],
        ["show", "--task", "t"],
    ):
        assert "None" not in run(stream, *arguments).out
    assert sum(row.why == "next" for row in stream.review("t")) == (20 if pool else 0)
    stream.relabel("t", "animal", "pet")
    assert drain(stream)[0].kind == "learn" and "pet" in stream.predict("t", POOL[:1])[0]["probabilities"]
    assert stream.forget("t").removed == ["t"] and stream.verify().ok


def test_the_onnx_export_of_names_alone_answers_as_the_stream_does(stream, tmp_path, monkeypatch):
    stream.add("t", labels=NAMES)
    drain(stream)
    stream.export("t", tmp_path / "export", format="onnx")
    texts, names = [POOL[0], "\n".join(POOL)], {}
    code = (tmp_path / "export/README.md").read_text().split("```python")[1].split("```")[0]
    monkeypatch.chdir(tmp_path / "export")
    exec(code.replace('["a text", "another text"]', repr(texts)), names)
    for row, answer in zip(names["found"]["probabilities"], stream.predict("t", texts), strict=True):
        assert row.tolist() == pytest.approx([*answer["probabilities"].values()], abs=1e-4)


def test_short_texts_on_the_topic_of_a_pool_of_long_ones_are_not_unsure(stream):
    stream.add("t", labels=NAMES, unlabelled=[f"{text} {text} {text}" for text in POOL])
    drain(stream)
    short = [" ".join(pair) for words in TOPICS.values() for pair in permutations(words, 2)]
    *answers, other = stream.predict("t", [*short, "9#9#9#9#"])
    assert fmean(answer["unsure"] for answer in answers) < 0.2 and other["unsure"]
