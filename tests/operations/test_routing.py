import json

import pytest

from qtuning import InputError
from tests.golden.test_golden import cloned
from tests.streams import cli, drain, new_stream, workspace_of
from tests.tiny import tiny_generation, tiny_tags, tiny_task
from tests.topics import topic_rows, topic_texts

ALIEN = "9#9#9#9#"


def learn_topics(stream, *topics):
    for topic in topics:
        stream.add(topic, topic_rows(topic, 40))
    drain(stream)


def tasks_of(stream, texts, **options):
    return [answer["task"] for answer in stream.route(texts, **options)]


def embeddings(stream):
    return {path.name: path.read_bytes() for path in (workspace_of(stream).private / "cache").glob("routing*")}


@pytest.mark.parametrize(("family", "engine"), [("bert", "onnx"), ("bert", "torch"), ("t5", "auto")])
def test_texts_find_their_task_and_get_its_answer(tmp_path, shortcuts, family, engine):
    stream = new_stream(tmp_path, family=family, engine=engine)
    if family == "t5":
        stream.add("words", tiny_generation())
    learn_topics(stream, "animal", "colour", "number")
    for topic in ("animal", "colour", "number"):
        texts = topic_texts(topic, 20)
        found = dict(zip(texts, stream.route(texts), strict=True))
        routed = [text for text in texts if found[text]["task"]]
        assert len(routed) >= 17
        assert [found[text] for text in routed] == [{"task": topic, **one} for one in stream.predict(topic, routed)]
    assert stream.route([ALIEN, " "]) == [{"task": None}] * 2 and stream.route([]) == []


def test_it_follows_arrivals_undoing_and_erasure_without_touching_the_other_tasks(stream):
    with pytest.raises(InputError, match="none to route to"):
        stream.route(["cat"])
    learn_topics(stream, "animal")
    texts = [topic_rows(topic)[0]["text"] for topic in ("animal", "colour")]
    assert tasks_of(stream, texts) == ["animal", None]
    first = embeddings(stream)
    learn_topics(stream, "colour")
    assert tasks_of(stream, texts) == ["animal", "colour"] and tasks_of(stream, texts, at=1) == ["animal", None]
    assert len(first) == 1 and first.items() < embeddings(stream).items()
    for name in embeddings(stream):
        (workspace_of(stream).private / "cache" / name).write_bytes(b"damaged")
    stream.retire("animal")
    assert tasks_of(stream, texts) == [None, "colour"]
    stream.rollback(2)
    stream.erase("colour")
    assert embeddings(stream) == {}
    assert tasks_of(stream, texts) == tasks_of(stream, texts, at=2) == ["animal", None]


def test_a_file_keeps_its_rows_whatever_kinds_of_task_answer(stream, tmp_path):
    stream.add("tags", tiny_tags())
    stream.add("pairs", tiny_task(24, pairs=True))
    stream.add("digits", [{"text": f"{n % 2} {n} {n}", "label": f"is {n % 2}"} for n in range(30)])
    drain(stream)
    pair = tiny_task(24, pairs=True).to_pylist()[0]
    assert tasks_of(stream, [pair["text"]], pairs=[pair["text_pair"]]) == ["pairs"]
    rows = [{"text": text, "task": "mine"} for text in ("", tiny_tags()[3]["text"], "1 7 7")]
    (tmp_path / "inbox.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    command = ("-C", tmp_path / "workspace", "route")
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        assert cli(*command, "--input", tmp_path / "inbox.jsonl", "-o", tmp_path / name).code == 0
    written = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["input_task"], row["task"]) for row in written] == [("mine", one) for one in (None, "tags", "digits")]
    assert written[1]["labels"] == stream.predict("tags", [rows[1]["text"]])[0]["labels"]
    assert f",mine,digits,{written[2]['label']}," in (tmp_path / "out.csv").read_text()
    assert cli(*command, "1 7 7", " ").out.splitlines()[1] == "(no task fits)"
    assert cli(*command, "1 7 7", "--json").json == stream.route(["1 7 7"])[0]


@pytest.mark.parametrize("name", ["format2/bert", "recipe1/bert", "recipe2/t5"])
def test_a_release_s_stream_routes_and_tests_for_drift(name, tmp_path, monkeypatch):
    stream = cloned(name, tmp_path, monkeypatch)
    rows = {task: stream.rows(task) for task in stream.status().tasks}
    labelled = [
        task for task, own in rows.items() if own[0].keys() in ({"text", "label", "split"}, {"text", "labels", "split"})
    ]
    assert set() < set(tasks_of(stream, [row["text"] for row in rows[labelled[0]][:5]])) <= set(labelled)
    aliens = [{"text": f"{ALIEN} {number}"} for number in range(40)]
    assert stream.evaluate(labelled[0], aliens).tasks[labelled[0]].drift.drifted


def test_a_task_with_no_labelled_row_is_found_and_tested_for_drift_by_its_pool(stream):
    names = {"first": "red green blue", "second": "black white"}
    stream.add("colour", labels=names, unlabelled=topic_texts("colour", 80))
    stream.add("number", labels={"low": "one two three", "high": "four five"})
    learn_topics(stream, "animal")
    for topic, least in (("animal", 8), ("colour", 8), ("number", 3)):
        found = tasks_of(stream, topic_texts(topic, 10, seed=3))
        assert found.count(topic) >= least and set(found) <= {topic, None}
    usual, new = ([{"text": text} for text in topic_texts(topic, 40, seed=4)] for topic in ("colour", "animal"))
    found = [stream.evaluate("colour", rows).tasks["colour"].drift for rows in (usual, usual + new[:10])]
    assert [(drift.drifted, drift.expected) for drift in found] == [(False, None), (True, None)]
    with pytest.raises(InputError, match="too few texts"):
        stream.evaluate("number", usual)
