import json
import re
import subprocess
import sys
from pathlib import Path

import numpy
import onnx
import pytest

from tests.streams import cli, drain, new_stream
from tests.tiny import tiny_entities, tiny_tags, tiny_task

TEXTS = ["the cat is red", "", "two of my horse and five " * 40, "blue [SEP] [PAD] é", "zzz qqq 123", "one"]
TEXTS[5:] = ["zzz qqq 123.\n\nmy cat is a horse! it is a dog. " + "red and blue? " * 190]


@pytest.fixture(scope="module")
def three_libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name in ("numpy", "onnxruntime", "tokenizers"):
        for path in Path(numpy.__file__).parents[1].glob(f"{name}*"):
            (folder / path.name).symlink_to(path)
    return folder


def by_the_card(folder, site, batches):
    """Runs the card's own lines for each batch, in a Python that sees nothing else."""
    (lines,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)
    shown = "print(json.dumps([answers, found['probabilities'].tolist(), found['unsure'].tolist(), cut]))\n"
    runs = [re.sub(r"(?m)^texts = .*", lambda _, own=own: f"texts = {own!r}", lines) + shown for own in batches]
    code = "".join([f"import sys; sys.path.append({str(site)!r})\n", lines, *runs])
    run = subprocess.run([sys.executable, "-I", "-S", "-c", code], cwd=folder, capture_output=True, text=True)
    assert run.stderr == ""
    return [row for line in run.stdout.splitlines()[2::2] for row in zip(*json.loads(line), strict=True)]


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet", "modernbert"])
def test_the_card_s_lines_answer_as_the_stream_does(family, tmp_path, three_libraries):
    stream = new_stream(tmp_path / "stream", family=family, encoder__text_prefix="it is", engine="torch")
    tasks = {"one": tiny_task(), "pairs": tiny_task(pairs=True), "tags": tiny_tags()}
    tasks["long"] = [row | {"text": row["text"] + " the" * 250} for row in tiny_task(9).to_pylist()]
    if family == "bert":
        tasks["many"] = [row | {"label": f"{row['label']}{n % 5}"} for n, row in enumerate(tiny_task(600).to_pylist())]
    for name, rows in tasks.items():
        stream.add(name, rows, settings={"train.max_tokens": 40, "unsure.precision": 0.7})
    drain(stream)
    for name in tasks:
        folder, pairs = tmp_path / name, [*TEXTS[3:5], TEXTS[2], "", "red", "one"] if name == "pairs" else None
        run = cli("-C", tmp_path / "stream", "export", name, folder, "--format", "onnx", "--json")
        assert sorted(run.json["files"]) == ["README.md", "labels.json", "model.onnx", "tokenizer.json"]
        onnx.checker.check_model(folder / "model.onnx", full_check=True)
        given = list(zip(TEXTS, pairs, strict=True)) if pairs else TEXTS
        expected = [
            (
                one.get("label", one.get("labels")),
                pytest.approx([*one["probabilities"].values()], abs=1e-4),
                one["unsure"],
                one["cut"],
            )
            for one in stream.predict(name, TEXTS, pairs)
        ]
        assert by_the_card(folder, three_libraries, [given, *([row] for row in given)]) == expected * 2


def test_what_cannot_be_exported_says_why_and_leaves_nothing(tmp_path):
    stream = new_stream(tmp_path / "stream", family="t5")
    stream.add("a", tiny_task())
    drain(stream)
    for format, cause in (("onnx", "only encoders run in ONNX"), ("ONNX", "Give qtuning or onnx")):
        run = cli("-C", tmp_path / "stream", "export", "a", tmp_path / "a", "--format", format)
        assert (run.code, cause in run.err, (tmp_path / "a").exists()) == (2, True, False)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_card_s_lines_find_the_same_entities(family, tmp_path, three_libraries):
    stream = new_stream(tmp_path / "stream", family=family, encoder__text_prefix="it is", engine="torch")
    stream.add("a", {"train": tiny_entities(), "test": tiny_entities(8, 1)}, settings={"train.max_tokens": 40})
    drain(stream)
    stream.export("a", tmp_path / "a", format="onnx")
    (lines,) = re.findall(r"```python\n(.*?)```", (tmp_path / "a/README.md").read_text(), re.S)
    paths = f"import sys; sys.path += ['.', {str(three_libraries)!r}]\n"
    code = f"{paths}{lines}print(json.dumps([entities(text) for text in {TEXTS!r}]))"
    run = subprocess.run([sys.executable, "-I", "-S", "-c", code], cwd=tmp_path / "a", capture_output=True, text=True)
    expected = [[pytest.approx(one, abs=1e-3) for one in answer["entities"]] for answer in stream.predict("a", TEXTS)]
    assert (run.stderr, json.loads(run.stdout.splitlines()[-1])) == ("", expected)
    assert len(expected[2]) > 40
