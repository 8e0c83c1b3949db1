"""Training, answering and scoring as their callers see them."""

import json

import pyarrow as pa
import pytest
import safetensors.numpy
import torch

from qtuning.errors import DataError, InputError, ModelError, NewerFormatError, TrainingError
from qtuning.inference.answerer import Answerer
from qtuning.learning.memory import Memory
from qtuning.learning.snapshot import Snapshot
from qtuning.learning.tensor_file import pack
from qtuning.operations.ingest.trainer import make_room, train
from tests.learners import learn, learn_stream, tiny_backbone, tiny_settings
from tests.tiny import tiny_task


@pytest.fixture(scope="module")
def backbone():
    return tiny_backbone()


@pytest.fixture(scope="module")
def stream(backbone):
    return learn_stream(backbone, 4)


def relabel(table, labels):
    return table.set_column(table.column_names.index("label"), "label", pa.array(labels))


def test_it_learns(backbone):
    trained = learn(backbone, table=tiny_task(60), train={"steps": 20})
    assert Answerer(backbone, trained.snapshot).score(tiny_task(60, seed=1)).score > 0.9
    assert trained.report.warnings == ()


def test_de_q_runs_only_on_a_full_queue(backbone, stream):
    settings = tiny_settings(backbone)
    assert make_room(None, settings) == (None, None)
    assert make_room(stream[1].memory, settings) == (stream[1].memory, None)
    memory, eviction = make_room(stream[2].memory, settings)
    assert (eviction.method, eviction.rows_before, eviction.rows_after) == ("pca", 6, 4)
    assert safetensors.numpy.load(memory)["queue"].shape == (4, 32)
    assert [trained.queue_rows for trained in stream] == [2, 4, 6, 6]
    assert [one.source for one in stream[3].report.influences] == ["(merged 1)", "(merged 2)", "task3"]


def test_retention_starts_with_the_first_eviction(backbone, stream):
    without = learn_stream(backbone, 4, retention={"weight": 0})
    assert [a.snapshot == b.snapshot for a, b in zip(stream, without, strict=True)] == [True, True, True, False]


def test_retention_compares_with_the_prompt_from_before_the_eviction(backbone, stream):
    memory = Memory.from_bytes(make_room(stream[2].memory, tiny_settings(backbone))[0])
    assert torch.equal(memory.previous.rows, Snapshot.from_bytes(stream[2].snapshot).prompt.rows)


def test_the_papers_method_has_none_of_our_additions():
    snapshot = Snapshot.from_bytes(learn(tiny_backbone(attention="joint"), method="paper").snapshot)
    assert (snapshot.attention, snapshot.prompt.gates, snapshot.prompt.depth) == ("joint", None, None)
    assert snapshot.readout_tensors["weight"].shape == (3, 32)


def test_a_prompt_per_task_owes_nothing_to_earlier_tasks(backbone):
    alone = {"queue": {"size": 1}, "prefix": {"length": 0}}
    second = learn_stream(backbone, 2, **alone)[1]
    assert second.snapshot == learn(backbone, table=tiny_task(seed=1), **alone).snapshot


def test_the_seed_decides_and_the_callers_random_state_is_left_alone(backbone, stream):
    state = torch.get_rng_state()
    assert learn(backbone, seed=1).snapshot != stream[0].snapshot
    assert torch.equal(torch.get_rng_state(), state)


def test_progress_counts_every_step(backbone):
    calls, table = [], tiny_task()
    settings = tiny_settings(backbone)
    train(backbone, None, "t", "classification", table, table[:0], settings, progress=lambda *call: calls.append(call))
    assert calls == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_validation_rows_choose_the_step_and_may_choose_step_0(backbone):
    rows = tiny_task(12, seed=5)
    opposed = relabel(rows, [*rows["label"].to_pylist()[1:], "never seen"])
    stopped = learn(backbone, validation=opposed, train={"steps": 9})
    assert stopped.report.steps == 0
    assert stopped.snapshot == learn(backbone, validation=opposed, train={"steps": 0}).snapshot
    memorising = {"train": {"steps": 9}, "readout": {"leave_one_out": False}}
    assert learn(backbone, validation=tiny_task(), **memorising).report.steps > 0


def test_a_collapse_is_reported(backbone):
    table = pa.table({"text": ["the same"] * 6, "label": ["a", "b"] * 3})
    assert "collapsed" in learn(backbone, table=table).report.warnings[0]


@pytest.mark.parametrize("steps", [1, 5])
def test_a_run_that_diverges_is_an_error(backbone, steps):
    with pytest.raises(TrainingError, match=r"lower train\.rate"):
        learn(backbone, train={"rate": 1e30, "steps": steps})


def test_the_memory_holds_neither_texts_nor_labels(stream):
    header = json.loads(stream[0].memory[8 : 8 + int.from_bytes(stream[0].memory[:8], "little")])
    values = json.loads(header["__metadata__"]["qtuning"])
    assert values == {"format": 1, "sources": ["task0"], "evictions": 0, "starts": ["task0"]}


def test_the_snapshot_keeps_its_own_length_limit(backbone):
    answerer = Answerer(backbone, learn(backbone, train={"max_tokens": 8}).snapshot)
    assert answerer.answer(["cat " * 6 + "red " * 9]) == answerer.answer(["cat " * 6])


def test_a_snapshot_is_refused_by_another_backbone_and_by_an_older_release(backbone, stream):
    for other in (tiny_backbone("roberta"), tiny_backbone(attention="joint")):
        with pytest.raises(ModelError, match="own stream's backbone"):
            Answerer(other, stream[0].snapshot)
    with pytest.raises(NewerFormatError, match="Upgrade"):
        Answerer(backbone, pack({}, {"format": 2}))


def test_input_of_the_wrong_shape_is_refused(backbone, stream):
    single = Answerer(backbone, stream[0].snapshot)
    paired = Answerer(backbone, learn(backbone, table=tiny_task(pairs=True)).snapshot)
    assert single.answer([]) == []
    with pytest.raises(InputError, match="single texts"):
        single.answer(["a"], ["b"])
    with pytest.raises(InputError, match="pairs of texts"):
        paired.score(tiny_task())
    with pytest.raises(InputError, match="one for each"):
        paired.answer(["a", "b"], ["c"])
    with pytest.raises(InputError, match="not valid Unicode"):
        single.answer(["\ud800"])
    with pytest.raises(DataError, match="no rows with a label"):
        single.score(tiny_task().drop_columns("label"))
