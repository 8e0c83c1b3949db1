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
