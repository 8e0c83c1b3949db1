"""Writes the stores of the current format, once, when that format is introduced: python -m tests.golden.make

A store that is committed here is never made again or edited. Every later release must read it as it is.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

from qtuning import Stream
from qtuning.models.pins import pin_model
from qtuning.store.encoding import FORMAT
from tests.streams import SMALL, drain, rows, teach
from tests.tiny import tiny_generation, tiny_model, tiny_task, tiny_text

TEXTS = ["the cat is red", "two of my horse"]


def observe(stream):
    """All that must never change."""
    seen = {"status": stream.status().model_dump(mode="json", exclude={"store"}), "settings": stream.config()}
    seen["log"] = [entry.model_dump(mode="json") for entry in stream.log(scores=True)]
    seen["scores"] = {name: task.score for name, task in stream.evaluate().tasks.items()}
    seen["answers"] = {
        f"{task} at {entry['revision']}": stream.predict(
            task, TEXTS, TEXTS * (task == "pairs") or None, at=entry["revision"]
        )
        for entry in seen["log"]
        for task in entry["scores"]
    }
    return seen


def every_kind_of_entry(stream):
    teach(stream, "a", "b", "c")
    stream.tag("three")
    stream.config({"queue.eviction": "fifo"})
    stream.rollback(2, reason="an example")
    stream.retry("c")
    stream.add("pairs", {"train": tiny_task(12, pairs=True), "test": tiny_task(6, 1, pairs=True)})
    drain(stream)
    stream.forget("c")
    stream.add(
        "held", {"train": tiny_task(12), "test": [{"text": "cat", "label": "new"}]}, settings={"gate.min_score": 1}
    )
    drain(stream)
    stream.add("dropped", rows(1))
    stream.discard("dropped")


def every_kind_of_task(stream):
    stream.add("writes", tiny_generation())
    stream.add("continues", tiny_text())
    teach(stream, "a")


def write(name, model, story):
    with tempfile.TemporaryDirectory() as workspace:
        stream = Stream.init(workspace, model=model, store=f"{name}/store", settings=SMALL)
        story(stream)
        stream.add("waiting", rows(2))
        Path(name, "expected.json").write_text(json.dumps(observe(stream), indent=1) + "\n")
    shutil.rmtree(f"{name}/store/tmp")


if __name__ == "__main__":
    os.environ["QTUNING_ACTOR"] = "golden"
    (folder := Path(__file__).parent / f"format{FORMAT}").mkdir()
    os.chdir(folder)
    write("minilm", "sentence-transformers/all-MiniLM-L6-v2", every_kind_of_entry)
    # The tiny models lie beside their stores, and are pinned by a relative path.
    with mock.patch(
        "qtuning.operations.new_workspace.pin_model", lambda path: pin_model(path).model_copy(update={"id": path})
    ):
        for family in ("t5", "gpt2"):
            write(family, tiny_model(f"{family}/model", family), every_kind_of_task)
