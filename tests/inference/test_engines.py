import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pytest

from qtuning import InputError
from qtuning.inference.answerer import Answerer
from qtuning.inference.engine import answering_engine
from qtuning.inference.onnx import cache, layers
from qtuning.inference.onnx.support import ARCHITECTURES
from qtuning.inference.responder import answer_mixed
from qtuning.models.loader import load_backbone
from qtuning.prompts.snapshot import Snapshot
from qtuning.settings import Machine, Settings
from tests.learners import learn, tiny_backbone, tiny_pin
from tests.streams import cli, new_stream, teach
from tests.tiny import tiny_tags, tiny_task

TEXTS = ["the cat is red", "", "two of my horse and five " * 40, "blue", "[SEP] é! the fish is a bird.\nq9 q9 q9"]


@pytest.fixture(autouse=True)
def graphs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/qtuning/onnx"


@pytest.fixture
def stream(tmp_path):
    stream = new_stream(tmp_path / "stream")
    teach(stream, "a")
    return stream


def close_to(answers, tolerance=1e-4):
    return [one | {"probabilities": pytest.approx(one["probabilities"], abs=tolerance)} for one in answers]


@pytest.mark.parametrize(
    ("family", "pooling"),
    [*((one, "mean") for one in ARCHITECTURES), ("bert", "cls"), ("bert", "max"), ("modernbert", "lasttoken")],
)
def test_onnx_answers_a_mixed_batch_as_torch_does(family, pooling):
    settings = Settings(attention="isolated", encoder={"pooling": pooling})
    backbone = load_backbone(tiny_pin(family), settings, Machine(device="cpu"))
    first = learn(backbone, encoder={"pooling": pooling, "text_prefix": "my"}, unsure={"precision": 0.7})
    paired = learn(backbone, first.memory, tiny_task(pairs=True))
    tags = learn(
        backbone,
        None,
        pa.Table.from_pylist(tiny_tags()),
        kind="multilabel",
        queue={"use": "attend"},
        prompt={"gates": False, "depth": False},
    )
    engine = answering_engine(backbone.pin, settings, Machine(engine="onnx"))
    snapshots = [trained.snapshot for trained in (first, paired, tags)]
    ours = [engine.load(str(place), lambda data=data: data) for place, data in enumerate(snapshots)]
    theirs = [Answerer(backbone, data) for data in snapshots]

    def rows(responders):
        return [(one, text, TEXTS[n - 1] if one.paired else None) for n, text in enumerate(TEXTS) for one in responders]

    expected = [answer_mixed([row])[0] for row in rows(theirs)]
    assert answer_mixed(rows(ours)) == close_to(expected)
    late = [one for place, one in enumerate(expected) if place % 3 < 2]
    assert answer_mixed(rows(ours[:2]) * 2) == close_to(late * 2)


def test_with_many_labels_the_engines_flag_the_same_texts():
    backbone, rows, texts = tiny_backbone(), tiny_task(500), tiny_task(60, 1)["text"].to_pylist()
    rows = rows.set_column(1, "label", [[f"{label}{n % 5}" for n, label in enumerate(rows["label"].to_pylist())]])
    snapshot = learn(backbone, table=rows, unsure={"keep": 0.5}).snapshot
    assert len(Snapshot.from_bytes(snapshot).readout_tensors["topic_ignored"]) > 2
    expected = Answerer(backbone, snapshot).answer(texts)
    assert {one["unsure"] for one in expected} == {True, False}
    engine = answering_engine(backbone.pin, Settings(attention="isolated"), Machine(engine="onnx"))
    assert engine.load("many", lambda: snapshot).answer(texts) == close_to(expected)


def test_int8_is_near_and_no_answer_depends_on_its_batch(stream, tmp_path):
    exact = stream.predict("a", TEXTS)
    stream.config({"engine": "onnx-int8"})
    rounded = stream.predict("a", TEXTS)
    assert rounded != close_to(exact)
    assert [one["probabilities"] for one in rounded] == [one["probabilities"] for one in close_to(exact, 0.1)]
    assert rounded == close_to([stream.predict("a", [text])[0] for text in TEXTS], 2e-3)
    found = stream.evaluate().tasks["a"]
    test = [row for row in stream.rows("a") if row["split"] == "test"]
    given = stream.predict("a", (row["text"] for row in test))
    assert found.int8_score == sum(a["label"] == b["label"] for a, b in zip(test, given, strict=True)) / len(test)
    assert found.score == found.learned_score
    assert "with int8" in cli("-C", tmp_path / "stream", "evaluate").out


def test_a_new_process_answers_without_torch_and_a_damaged_graph_is_built_again(stream, tmp_path, graphs):
    expected = stream.predict("a", TEXTS)
    code = f"import sys, qtuning; print(qtuning.Stream(sys.argv[1]).predict('a', {TEXTS}), 'torch' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "stream"], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == (f"{expected} False\n", "")
    (weights,) = graphs.glob("*/weights")
    whole = weights.read_bytes()
    weights.write_bytes(bytes(len(whole)))
    stream.config({"engine": "onnx"})
    assert (stream.predict("a", TEXTS), weights.read_bytes()) == (expected, whole)


def test_the_graph_is_built_in_a_working_directory_that_holds_its_files_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (cache.GRAPH, cache.WEIGHTS):
        (tmp_path / name).write_text("the user's")
    assert answering_engine(tiny_pin(), Settings(attention="isolated"), Machine(engine="onnx")).name == "onnx"
    assert {(tmp_path / name).read_text() for name in (cache.GRAPH, cache.WEIGHTS)} == {"the user's"}


def test_it_answers_with_no_cache_to_write_to(stream, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "user_cache_path", lambda _: tmp_path / "file")
    stream.config({"engine": "onnx"})
    found = stream.predict("a", TEXTS)
    stream.config({"engine": "torch"})
    assert found == close_to(stream.predict("a", TEXTS))


@pytest.mark.parametrize(
    ("family", "attention", "cause"),
    [("t5", "isolated", "only encoders"), ("bert", "joint", "attention=joint"), ("bert", "isolated", "differs from")],
)
def test_where_onnx_cannot_answer_auto_takes_torch_and_onnx_says_why(family, attention, cause, monkeypatch):
    monkeypatch.setattr(layers.Layers, "_activate", lambda _, states: states)
    pin, settings = tiny_backbone(family, attention).pin, Settings(attention=attention)
    assert answering_engine(pin, settings, Machine(device="cpu")).name == "torch"
    with pytest.raises(InputError, match=f"engine=onnx cannot answer here: .*{cause}"):
        answering_engine(pin, settings, Machine(engine="onnx"))


@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_any_iterable_of_texts_is_taken_and_what_is_no_text_is_named(stream, engine):
    stream.config({"engine": engine})
    expected = stream.predict("a", TEXTS)
    series = pd.Series(TEXTS, index=[9, 7, 5, 3, 1])
    for given in (series, series.to_numpy(), iter(TEXTS), pa.array(TEXTS), dict.fromkeys(TEXTS).keys()):
        assert stream.predict("a", given) == expected
    for bad in (None, float("nan"), pd.NA, 5, b"red", "\ud800"):
        with pytest.raises(InputError, match="text at position 1 is"):
            stream.predict("a", pd.Series(["red", bad], index=[5, 6], dtype=object))
    for whole in ("red", None, series.to_frame(), {"text": TEXTS}):
        with pytest.raises(InputError, match="Give"):
            stream.predict("a", whole)


@pytest.mark.parametrize("family", ["bert", "t5"])
def test_a_blank_text_is_unsure_even_where_the_snapshot_cannot_tell(family):
    snapshot = Snapshot.from_bytes(learn(tiny_backbone(family)).snapshot)
    snapshot.readout.pop("pieces", None)
    older = {name: tensor for name, tensor in snapshot.readout_tensors.items() if not name.startswith("topic_")}
    answerer = Answerer(tiny_backbone(family), replace(snapshot, readout_tensors=older).to_bytes())
    assert [one["unsure"] for one in answerer.answer(["", " \n\u00a0\u200b", "red"])] == [True, True, None]


@pytest.mark.parametrize(("family", "attention"), [("t5", "isolated"), ("gpt2", "causal")])
def test_a_generative_model_flags_the_share_of_validation_rows_that_it_was_asked_to(family, attention):
    backbone, unseen = tiny_backbone(family, attention), tiny_task(100, 7)
    trained = learn(backbone, validation=unseen, unsure={"keep": 0.8})
    assert Answerer(backbone, trained.snapshot).score(unseen).unsure_share == pytest.approx(0.2, abs=0.02)
