"""A memory's keys are mean embeddings of a few rows, and two of them can be solved for one row."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load

from qtuning import InputError, Stream
from qtuning.operations.memory_keys import KEY_TENSORS
from tests.learners import learner_for, tiny_backbone
from tests.streams import answers, cli, drain, new_stream, rows, teach, workspace_of

SENTENCE = "zoe has five red cats"
GOLDEN = Path(__file__).parents[2] / "golden"


def stored_keys(*folders):
    """Every key in every tensor file, whether or not a revision names the file."""
    files = (path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())
    memories = [load(data) for data in files if data[8:10] == b'{"' and data[4:8] == bytes(4)]
    return {key.tobytes() for one in memories for name in KEY_TENSORS for key in one.get(name, ()) if key.any()}


def newest_key(stream):
    head = workspace_of(stream).head()
    tensors = load(head.objects.get(head.state.memory))
    return next(tensors[name][-1].tobytes() for name in KEY_TENSORS if name in tensors)


def best_recovery(keys, embedding):
    """The highest cosine to the embedding that any mix of two keys' text halves reaches."""
    texts = [np.frombuffer(key, np.float32)[: len(embedding)].astype(float) for key in keys]
    planes = [np.stack([one, other], axis=1) for one in texts for other in texts]
    return max(np.linalg.norm(plane @ np.linalg.lstsq(plane, embedding)[0]) for plane in planes)


def with_sentence():
    return rows(1) | {"train": [*rows(1)["train"].to_pylist(), {"text": SENTENCE, "label": "colour"}]}


def test_the_embedding_of_an_erased_sentence_cannot_be_solved_for(stream, tmp_path):
    learner, alone = learner_for(tiny_backbone(), pa.table({"text": [SENTENCE] * 2, "label": ["colour", "animal"]}))
    half = np.split(learner.key(alone).numpy(), 2)[0].astype(float)
    embedding = half / np.linalg.norm(half)
    stream.add("a", with_sentence())
    drain(stream)
    teach(stream, "b")
    before = stored_keys(tmp_path / "workspace")
    stream.erase(containing=SENTENCE)
    after = stored_keys(tmp_path / "workspace")
    assert best_recovery(before | after, embedding) > 0.9999
    assert best_recovery(after, embedding) < 0.99


def test_later_memories_lose_the_key_and_all_else_goes_on(tmp_path, shortcuts):
    stream, root = new_stream(tmp_path / "workspace", queue__size=4), tmp_path / "workspace"
    teach(stream, "first")
    clean = newest_key(stream)
    stream.add("a", with_sentence())
    drain(stream)
    tainted = {newest_key(stream)}
    teach(stream, "b")
    stream.add("held", rows(7), settings={"gate.min_score": 1, "gate.min_recall": 1})
    assert drain(stream)[0].kind == "hold"
    answered = answers(stream, "b")
    erased = stream.erase(containing=SENTENCE).revision
    assert stored_keys(root).isdisjoint(tainted) and clean in stored_keys(root)
    verified = stream.verify(replay=erased)
    assert verified.ok and not verified.warnings and answers(stream, "b") == answered

    other = stream.rows("b")[0]["text"]
    stream.erase("b", containing=other)
    assert stream.verify(replay=erased + 1).ok and stream.diff(3).changed
    stream.rollback(1)
    teach(stream, "c")
    stream.rollback(erased + 1)
    assert stream.verify(replay=stream.forget("first").revision).ok
    assert stored_keys(root).isdisjoint(tainted)


def test_a_prompt_that_a_racing_run_stored_afterwards_goes_with_the_next_erase(stream, tmp_path):
    stream.add("a", with_sentence())
    drain(stream)
    head, key = workspace_of(stream).head(), newest_key(stream)
    memory = head.objects.get(head.state.memory)
    stream.erase(containing=SENTENCE)
    head.objects.put(memory)
    assert key in stored_keys(tmp_path) and stream.erase().objects == 1 and key not in stored_keys(tmp_path)


def test_the_keys_of_an_earlier_release_s_warm_starts_go_with_the_rows_that_were_mixed_into_them(tmp_path, monkeypatch):
    monkeypatch.chdir(GOLDEN / "recipe1")
    stream = Stream.clone(shutil.copytree(GOLDEN / "recipe1/bert/store", tmp_path / "store"), tmp_path / "workspace")
    head = workspace_of(stream).head()
    (_, first), *_ = head.steps()
    own = load(head.objects.get(first.training.memory))["start_keys"][-1].tobytes()
    before = stored_keys(tmp_path)
    stream.erase(first.task)
    assert own in before and len(before - stored_keys(tmp_path)) > 1 and own not in stored_keys(tmp_path)
    assert stream.verify().ok and teach(stream, "next")[-1].kind == "learn"


def test_the_erasure_of_an_earlier_release_is_finished(tmp_path, monkeypatch):
    monkeypatch.chdir(GOLDEN / "format2")
    store = shutil.copytree(GOLDEN / "format2/bert/store", tmp_path / "store")
    stream = Stream.clone(store, tmp_path / "workspace")
    objects = workspace_of(stream).store.objects
    ((_, step),) = workspace_of(stream).at(stream.log(task="private")[0].revision).published()
    tensors = load(objects.get(step.training.memory))
    key = next(tensors[name][-1].tobytes() for name in KEY_TENSORS if name in tensors)
    answered = {task: answers(stream, task) for task in stream.status().tasks}
    warned = cli("-C", tmp_path / "workspace", "verify")
    assert key in stored_keys(store) and (warned.code, "Run `qtuning erase`" in warned.err) == (0, True)
    assert cli("-C", tmp_path / "workspace", "erase", "--yes", "--json").json["relearned"] == []
    assert key not in stored_keys(tmp_path) and stream.verify().ok and not stream.verify().warnings
    assert {task: answers(stream, task) for task in answered} == answered
    with pytest.raises(InputError, match="Name a task"):
        stream.erase()
