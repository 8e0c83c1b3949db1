"""A text that is unlike the task's rows says so, wherever it is answered."""

import csv

import pyarrow.parquet as pq

from qtuning import Export
from tests.streams import cli, drain, new_stream
from tests.tiny import tiny_task

TEXTS = ["the cat and my dog horse", "9#9#9#9#"]


def test_from_python_the_command_line_files_and_an_export(tmp_path, shortcuts):
    stream = new_stream(workspace := tmp_path / "stream")
    for name, keep in (("a", 0.95), ("all", 1), ("half", 0.5)):
        stream.add(name, {"train": tiny_task(90), "test": tiny_task(90, 1)}, settings={"unsure.keep": keep})
    drain(stream)
    assert [answer["unsure"] for answer in stream.predict("a", TEXTS)] == [False, True]
    lines = cli("-C", workspace, "predict", "a", *TEXTS).out.splitlines()
    assert [line.endswith(", unsure)") for line in lines] == [False, True]
    stream.export("a", tmp_path / "export")
    assert Export(tmp_path / "export").predict(TEXTS) == stream.predict("a", TEXTS)

    (tmp_path / "in.txt").write_text("\n".join(TEXTS))
    for name in ("out.csv", "out.parquet"):
        cli("-C", workspace, "predict", "a", "--input", tmp_path / "in.txt", "--output", tmp_path / name)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header[:3] == ["text", "label", "probabilities.animal"]
    assert [row[-2] for row in (header, *rows)] == ["unsure", "false", "true"]
    assert pq.read_table(tmp_path / "out.parquet")["unsure"].to_pylist() == [False, True]

    shares = {name: task.unsure_share for name, task in stream.evaluate().tasks.items()}
    assert shares["all"] == 0 and shares["a"] < 0.15 and 0.3 < shares["half"] < 0.7
    assert f"{shares['half']:.1%}" in cli("-C", workspace, "evaluate").out


def test_evaluate_shows_the_share_that_can_be_answered_and_predict_shows_a_cut(tmp_path, shortcuts):
    stream = new_stream(workspace := tmp_path / "stream")
    stream.add("a", {"train": tiny_task(90), "test": tiny_task(90, 1)}, settings={"train.max_tokens": 16})
    drain(stream)
    at_90, _, at_99 = stream.evaluate().tasks["a"].coverage
    assert 0.5 < at_90.low <= at_90.share <= at_90.high and at_99.low == 0
    assert f"{at_90.share:.0%} ({at_90.low:.0%} to {at_90.high:.0%})" in cli("-C", workspace, "evaluate").out
    lines = cli("-C", workspace, "predict", "a", "cat " * 200, "cat " * 300).out.splitlines()
    assert ["cut" in line for line in lines] == [False, True]


def test_a_task_that_does_not_beat_its_commonest_label_needs_attention(tmp_path, shortcuts):
    stream, test = new_stream(workspace := tmp_path / "stream"), tiny_task(30, 1).to_pylist()
    stream.add(
        "a",
        {
            "train": tiny_task(30),
            "test": [row | {"label": "animal"} for row in test[:-1]] + [{"text": "red red", "label": "colour"}],
        },
    )
    drain(stream)
    assert "no better than always naming the commonest label (0.967)" in stream.status().needs_attention["a"]
    assert "needs attention" in cli("-C", workspace, "status").out
    cli("-C", workspace, "report", "--output", tmp_path / "report.html")
    assert "no better than always naming" in (tmp_path / "report.html").read_text()
