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
from tests.streams import SMALL, drain, rows, teach, workspace_of
from tests.tiny import TOPICS, tiny_entities, tiny_model, tiny_tags, tiny_task

TEXTS = ["the cat is red", "two of my horse"]
TAGGED = {"production": ("private", "few")}
"""One task that an erasure learned again for the tag, and one that was released alone."""
POOL = tiny_task(30, 7)["text"].to_pylist()


def observe(stream):
    """All that must never change."""
    seen = {
        "status": stream.status().model_dump(mode="json", exclude={"store", "needs_attention"}),
        "settings": stream.config(),
    }
    seen["log"] = [entry.model_dump(mode="json") for entry in stream.log(scores=True)]
    seen["scores"] = {name: task.score for name, task in stream.evaluate().tasks.items()}
    revisions = [workspace_of(stream).at(entry["revision"]) for entry in seen["log"]]
    erased = {(one.task, at.number) for at in revisions for one in at.live if at.is_erased(one)}
    seen["answers"] = {
        f"{task} at {entry['revision']}": stream.predict(
            task, TEXTS, TEXTS * (task == "pairs") or None, at=entry["revision"]
        )
        for entry in seen["log"]
        for task in entry["scores"]
        if (task, entry["revision"]) not in erased
    }
    for tag in seen["status"]["tags"]:
        seen["answers"][f"tag {tag}"] = {task: stream.predict(task, TEXTS, at=tag) for task in TAGGED.get(tag, ())}
    return seen


def story(stream):
    teach(stream, "a", "old")
    stream.add("a", rows(3)["train"], append=True, reason="an example")
    stream.relabel("a", "animal", "pet")
    stream.add("tags", tiny_tags())
    stream.add("private", [*tiny_task().to_pylist(), {"text": "red zoe@example.org", "label": "colour"}])
    stream.add("dates", tiny_entities(24))
    stream.add("named", labels={topic: " ".join(words) for topic, words in TOPICS.items()}, unlabelled=POOL)
    stream.add("few", tiny_task(9, 4), settings={"unsure.precision": 0.9})
    drain(stream)
    stream.tag("production")
    stream.add("places", tiny_entities(12, 1))
    stream.add("few", tiny_task(6, 5), append=True, settings={"gate.min_score": 1.0})
    drain(stream)
    stream.retry("few", force=True, reason="an example")
    drain(stream)
    stream.tag("production", task="few")
    stream.retire("old")
    stream.erase(containing="zoe@example.org", reason="on request")


def write(name, model):
    with tempfile.TemporaryDirectory() as workspace:
        stream = Stream.init(workspace, model=model, store=f"{name}/store", settings=SMALL)
        story(stream)
        stream.add("waiting", rows(2))
        Path(name, "expected.json").write_text(json.dumps(observe(stream), indent=1) + "\n")
        stream.export("dates", f"{name}/export")
    shutil.rmtree(f"{name}/store/tmp")


if __name__ == "__main__":
    os.environ["QTUNING_ACTOR"] = "golden"
    (folder := Path(__file__).parent / f"format{FORMAT}").mkdir()
    os.chdir(folder)
    # The tiny model lies beside its store, and is pinned by a relative path.
    with mock.patch(
        "qtuning.operations.new_workspace.pin_model", lambda path: pin_model(path).model_copy(update={"id": path})
    ):
        write("bert", tiny_model("bert/model"))
