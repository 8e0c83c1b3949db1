"""Writes stores that rest on every value of the newest recipe, once, when that recipe is released:

    python -m tests.golden.make_recipe tests/golden/recipe2

They are never made again or edited. Every later release must train their steps to the same tensors.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pyarrow as pa

from qtuning import Stream
from qtuning.models.pins import pin_model
from tests.streams import drain
from tests.tiny import tiny_generation, tiny_model, tiny_tags, tiny_task, tiny_text

AUTO = {"prompt.length": 2, "queue.size": 2}


def encoder_tasks():
    long = [{**row, "text": " ".join([row["text"]] * 20)} for row in tiny_task(40).to_pylist()]
    many = [{"text": f"{letter} {word}", "label": letter * 2} for letter in "abcdefghijklmn" for word in "wxyz"]
    return {
        "long": {"train": pa.Table.from_pylist(long), "validation": tiny_task(6, 1), "test": tiny_task(6, 2)},
        "many": many,
        "pairs": tiny_task(pairs=True),
        "like": tiny_task(seed=3),
        "uneven": [row for number, row in enumerate(tiny_task(60).to_pylist()) if number < 9 or number % 3 == 0],
        "several": tiny_tags(),
    }


def generative_tasks():
    return {"writes": tiny_generation(6), "continues": tiny_text(6), "labels": tiny_task(9)}


def write(family, tasks):
    with tempfile.TemporaryDirectory() as workspace:
        model = tiny_model(f"{family}/model", family)
        stream = Stream.init(workspace, model=model, store=f"{family}/store", settings=AUTO)
        for name, rows in tasks.items():
            stream.add(name, rows)
        assert [outcome.kind for outcome in drain(stream)] == ["learn"] * len(tasks)
    shutil.rmtree(f"{family}/store/tmp")


if __name__ == "__main__":
    os.environ["QTUNING_ACTOR"] = "golden"
    (folder := Path(sys.argv[1])).mkdir()
    os.chdir(folder)
    with mock.patch(
        "qtuning.operations.new_workspace.pin_model", lambda path: pin_model(path).model_copy(update={"id": path})
    ):
        write("bert", encoder_tasks())
        for family in ("t5", "gpt2"):
            write(family, generative_tasks())
