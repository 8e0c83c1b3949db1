"""What a dropped file inherits, what NAME.toml adds, and `watch --once`."""

import json
import shutil

import pytest

from qtuning import ReadOptions
from qtuning.operations.watch.tick import collect_once
from tests.drops import ONE_LABEL, put, task_csv
from tests.streams import cli, drain, workspace_of

ODD = b"Body,Desk\n" + task_csv().partition(b"\n")[2]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


def tick(stream, source):
    assert not collect_once(workspace_of(stream), str(source), None, None, 0).problems
    return [(outcome.task, outcome.kind) for outcome in drain(stream)]


def label_of(stream, text):
    return next(row["label"] for row in stream.rows("a") if row["text"] == text)


@pytest.mark.parametrize("first", ["learned", "waiting", "held"])
def test_a_dropped_version_inherits_columns_settings_and_gate(stream, source, tmp_path, first):
    put(tmp_path, "a.csv", ODD)
    settings = {"seed": 3, "gate.min_score": 0.01}
    stream.add("a", tmp_path / "a.csv", options=ReadOptions(text="Body", label="Desk"), settings=settings)
    if first != "waiting":
        drain(stream)
    if first == "held":
        stream.rollback(0)
    for data in (b"Export of March\n\n" + ODD + b"cat cat,animal\n", task_csv() + b"red red,colour\n"):
        put(source, "a.csv", data)
        assert tick(stream, source)[-1] == ("a", "learn")
        assert settings.items() <= stream.show().steps[0].settings.items()


def test_instructions_give_columns_and_settings_and_mend_a_held_drop(stream, source):
    put(source, "a.csv", ODD)
    put(source, "pyproject.toml", b"[project]")
    assert tick(stream, source) == [("a", "hold")]
    put(
        source,
        "a.toml",
        b'\xef\xbb\xbftext = "Body"\r\nlabel = "Desk"\r\n[settings]\r\ntrain.steps = 1\r\n"seed" = 2\r\n',
    )
    assert tick(stream, source) == [("a", "learn")] and tick(stream, source) == []
    assert {"train.steps": 1, "seed": 2}.items() <= stream.show().steps[0].settings.items()


@pytest.mark.parametrize(
    ("instructions", "cause"),
    [
        (b"apend = true", "a.toml, apend: there is no such key"),
        (b'append = "no"', "a.toml, append: input should be a valid boolean"),
        (b"append: true", "a.toml is not TOML"),
        (b"[settings]\nqueue.size = 3", "whole stream"),
    ],
)
def test_bad_instructions_hold_the_drop(stream, source, instructions, cause):
    put(source, "a.csv", task_csv())
    put(source, "a.toml", instructions)
    assert tick(stream, source) == [("a", "hold")] and cause in stream.status().held_reasons["a"]


def test_each_dated_file_is_appended_once_and_in_order(stream, source, tmp_path):
    put(source, "a.toml", b"append = true")
    put(source, "a/week-10.csv", b"text,label\ncat red,colour\n")
    put(source, "a/week-9.csv", b"text,label\ncat red,animal\n")
    put(source, "a.csv", task_csv())
    assert tick(stream, source) == [("a", "learn")] * 3 and label_of(stream, "cat red") == "colour"

    stream.add("a", [{"text": "cat red", "label": "number"}], append=True)
    drain(stream)
    put(source, "a.toml", b"append = true\n[settings]\nseed = 1")
    put(source, "a/week-9.csv", b"text,label\ncat red,animal\n")
    assert tick(stream, source) == []
    put(source, "a.toml", b"append = true")
    shutil.rmtree(tmp_path / "workspace/store/seen")
    put(source, "a/week-11.csv", ONE_LABEL)
    assert tick(stream, source) == [("a", "learn")] and label_of(stream, "cat red") == "number"


def test_a_bad_correction_file_stays_held_until_that_file_is_mended(stream, source):
    put(source, "a.toml", b"append = true")
    for name, data in {
        "train.csv": task_csv(),
        "test.csv": task_csv(1),
        "1.csv": b"x,y\n1,2\n",
        "2.csv": ONE_LABEL,
    }.items():
        put(source, f"a/{name}", data)
    assert [kind for _, kind in tick(stream, source)] == ["learn", "hold", "learn"] and stream.status().held == ["a"]
    put(source, "a/1.csv", b"text,label\ncat cat,animal\n")
    assert tick(stream, source) == [("a", "learn")] and stream.status().held == []


def test_once_runs_a_tick_and_exits_as_ingest_does(stream, source, tmp_path):
    def once(*more):
        return cli("-C", tmp_path / "workspace", "watch", "--once", "--source", source, "--settle", "0s", *more)

    put(source, "a.csv", task_csv())
    put(source, "b.csv", ONE_LABEL)
    run = once("--json")
    assert (run.code, [(one["task"], one["kind"]) for one in run.json]) == (1, [("a", "learn"), ("b", "hold")])
    assert (once().code, once().out, once("--every", "5m").code) == (0, "Nothing waits.\n", 2)
    shutil.rmtree(source)
    assert once().code == 1 and "is not a folder" in once().err


def test_a_task_remembers_its_encoding_on_every_route(stream, source, tmp_path):
    def run(*arguments):
        result = cli("-C", tmp_path / "workspace", *arguments)
        assert result.code == 0, result.err
        return result.out

    def write(name, data):
        put(tmp_path, name, data)
        return tmp_path / name

    def legacy(text):
        return f"{text},animal\n".encode("cp1251")

    first = write("a.csv", task_csv() + legacy("ЛАМПА МИГАЕТ"))
    assert "--encoding" in cli("-C", tmp_path / "workspace", "add", "a", first).err
    put(source, "a.csv", first.read_bytes())
    put(source, "a.toml", b'encoding = "cp1251"')
    assert tick(stream, source) == [("a", "learn")]

    more = write("more.csv", b"text,label\n" + legacy("ЧАЙНИК ТЕЧЕТ"))
    assert json.loads(run("predict", "a", "--input", more))["text"] == "ЧАЙНИК ТЕЧЕТ"
    run("review", "a", "--input", more, "-o", tmp_path / "review.csv")
    assert "ЧАЙНИК ТЕЧЕТ" in (tmp_path / "review.csv").read_text("utf-8")
    run("add", "a", first)
    run("add", "a", more, "--append")
    run("add", "a", write("ours.csv", b"text,label\n" + "СИЛЬНЫЙ ШУМ,animal".encode()), "--append")
    drain(stream)
    texts = {row["text"] for row in stream.rows("a") if not row["text"].isascii()}
    assert texts == {"ЛАМПА МИГАЕТ", "ЧАЙНИК ТЕЧЕТ", "СИЛЬНЫЙ ШУМ"}
