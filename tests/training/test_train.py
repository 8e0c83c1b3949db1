"""Training, answering and scoring as their callers see them."""

import json
from types import SimpleNamespace

import pyarrow as pa
import pytest
import safetensors.numpy
import torch

from qtuning.errors import DataError, InputError, ModelError, NewerFormatError, SettingError, TrainingError
from qtuning.inference.answerer import Answerer
from qtuning.prompts.attended_queue import AttendedQueue
from qtuning.prompts.snapshot import Snapshot
from qtuning.prompts.tensor_file import pack
from qtuning.settings import Settings
from qtuning.settings.keys import changed
from qtuning.training.hyperparameters import hyperparameters_for
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import train
from tests.learners import ATTEND, learn, learn_stream, tiny_backbone, tiny_settings
from tests.tiny import tiny_tags, tiny_task


@pytest.fixture(scope="module")
def backbone():
    return tiny_backbone()


@pytest.fixture(scope="module")
def stream(backbone):
    return learn_stream(backbone, 4, **ATTEND)


def relabel(table, labels):
    return table.set_column(table.column_names.index("label"), "label", pa.array(labels))


def test_it_learns(backbone):
    trained = learn(backbone, table=tiny_task(60), train={"steps": 20})
    assert Answerer(backbone, trained.snapshot).score(tiny_task(60, seed=1)).score > 0.9
    assert trained.report.warnings == ()


@pytest.mark.parametrize(("rows", "bias"), [(6, -3.7), (60, -1.0), (120, 0.0)])
def test_a_prompt_from_few_rows_gets_little_attention_and_the_queue_does_not_inherit_that(backbone, rows, bias):
    trained = learn(backbone, table=tiny_task(rows), train={"steps": 0})
    assert Snapshot.from_bytes(trained.snapshot).prompt.attention_bias[-1].mean() == pytest.approx(bias, abs=0.1)
    assert not safetensors.numpy.load(trained.memory)["queue.gates"].any()


def test_de_q_runs_only_on_a_full_queue(backbone, stream):
    settings = tiny_settings(backbone, **ATTEND)
    assert make_room(None, settings) == (None, None)
    assert make_room(stream[1].memory, settings) == (stream[1].memory, None)
    memory, eviction = make_room(stream[2].memory, settings)
    assert (eviction.method, eviction.rows_before, eviction.rows_after) == ("pca", 6, 4)
    assert safetensors.numpy.load(memory)["queue"].shape == (4, 32)
    assert [trained.queue_rows for trained in stream] == [2, 4, 6, 6]
    assert [one.source for one in stream[3].report.influences] == ["(merged 1)", "(merged 2)", "task3"]


def test_retention_starts_with_the_first_eviction(backbone, stream):
    without = learn_stream(backbone, 4, retention={"weight": 0}, **ATTEND)
    assert [a.snapshot == b.snapshot for a, b in zip(stream, without, strict=True)] == [True, True, True, False]


def test_retention_compares_with_the_prompt_from_before_the_eviction(backbone, stream):
    memory = AttendedQueue.from_bytes(make_room(stream[2].memory, tiny_settings(backbone, **ATTEND))[0])
    assert torch.equal(memory.previous.tokens, Snapshot.from_bytes(stream[2].snapshot).prompt.tokens)


def test_the_papers_method_has_none_of_our_additions():
    snapshot = Snapshot.from_bytes(learn(tiny_backbone(attention="joint"), method="paper").snapshot)
    assert (snapshot.attention, snapshot.prompt.attention_bias, snapshot.prompt.depth) == ("joint", None, None)
    assert snapshot.readout_tensors["weight"].shape == (3, 32)


def test_a_prompt_per_task_owes_nothing_to_earlier_tasks(backbone):
    alone = {"queue": {"size": 1}, "prefix": {"length": 0}}
    second = learn_stream(backbone, 2, **alone)[1]
    assert second.snapshot == learn(backbone, table=tiny_task(seed=1), **alone).snapshot


def test_the_seed_decides_and_the_callers_random_state_is_left_alone(backbone, stream):
    state = torch.get_rng_state()
    assert learn(backbone, seed=1, **ATTEND).snapshot != stream[0].snapshot
    assert torch.equal(torch.get_rng_state(), state)


def test_progress_counts_every_step(backbone):
    calls, table = [], tiny_task()
    settings = tiny_settings(backbone)
    train(backbone, None, Task("t", "classification", table), settings, progress=lambda *call: calls.append(call))
    assert calls == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_validation_rows_choose_the_step_and_may_choose_step_0(backbone):
    rows = tiny_task(12, seed=5)
    opposed = relabel(rows, [*rows["label"].to_pylist()[1:], "never seen"])
    stopped = learn(backbone, validation=opposed, train={"steps": 9})
    assert stopped.report.steps == 0
    assert stopped.snapshot == learn(backbone, validation=opposed, train={"steps": 0}).snapshot
    memorising = {"train": {"steps": 9}, "readout": {"leave_one_out": False}}
    assert learn(backbone, validation=tiny_task(seed=1), **memorising).report.steps > 0


LABELLED = [("bert", "classification"), ("bert", "multilabel"), ("t5", "classification")]


@pytest.mark.parametrize(("family", "kind"), LABELLED)
def test_a_collapse_is_reported(family, kind):
    """The tokenizers know none of these characters, so the model reads the same for every text."""
    texts = [chr(0x4E00 + number) for number in range(8)]
    truth = {"label": ["a", "b"] * 4} if kind == "classification" else {"labels": [["a"], [], ["b"], ["a", "b"]] * 2}
    report = learn(tiny_backbone(family), table=pa.table({"text": texts, **truth}), kind=kind).report
    assert report.collapsed and "collapsed" in report.warnings[-1]


@pytest.mark.parametrize(("family", "kind"), LABELLED)
@pytest.mark.parametrize("labels", ["true", "shuffled"])
def test_honest_training_is_no_collapse_even_where_nothing_can_be_learned(family, kind, labels):
    for seed in range(3):
        table = tiny_task(12, seed) if kind == "classification" else pa.Table.from_pylist(tiny_tags(12, seed))
        if labels == "shuffled":
            table = table.set_column(0, "text", table["text"].take([5, 3, 1, 0, 9, 7, 2, 11, 4, 6, 10, 8]))
        assert not learn(tiny_backbone(family), table=table, kind=kind).report.collapsed


def test_an_uneven_task_whose_texts_tell_nothing_gives_its_prior_and_is_no_collapse(backbone):
    table = relabel(tiny_task(90), ["rare"] * 3 + ["common"] * 87)
    trained = learn(backbone, table=table)
    assert {one["label"] for one in Answerer(backbone, trained.snapshot).answer(tiny_task(9, 1)["text"])} == {"common"}
    assert not trained.report.collapsed


def test_rows_that_all_have_the_same_labels_are_no_collapse(backbone):
    table = pa.table({"text": ["cat", "dog", "red"], "labels": [["a", "b"]] * 3})
    assert not learn(backbone, table=table, kind="multilabel").report.collapsed


def test_weights_decide_between_twins_that_disagree_and_a_row_of_weight_0_is_left_out(backbone):
    table = pa.table({"text": ["cat", "cat", "red", "one", "two"], "label": list("01011")})

    def trained(weights, rows=table):
        return learn(backbone, table=rows, weights=weights).snapshot

    snapshots = trained([9, 1, 9, 9, 9]), trained([1, 20, 9, 1, 1])
    assert [Answerer(backbone, one).answer(["cat"])[0]["label"] for one in snapshots] == ["0", "1"]
    assert trained([3, 3, 3, 3, 0]) == trained(None, table[:4])
    for bad in ([1], [1, 1, 1, 1, -1], [0] * 5, [1, 1, 1, 1, float("nan")]):
        with pytest.raises(InputError, match="a weight for each of the 5 rows"):
            trained(bad)


@pytest.mark.parametrize(
    ("width", "changes", "prompt", "depth", "bias"),
    [
        (384, {}, 0.15, 0.04, 0),
        (768, {}, 0.0375, 0.01, -4),
        (768, {"queue.use": "attend"}, 0.0375, 0.01, -4),
        (768, {"train.rate": 0.0375}, 0.0375, 0.01, -4),
    ],
)
def test_a_wide_encoder_starts_with_a_low_attention_bias_and_trains_more_slowly(width, changes, prompt, depth, bias):
    backbone = SimpleNamespace(width=width, pin=SimpleNamespace(family="encoder"))
    tuned = hyperparameters_for(backbone, changed(Settings(), changes))
    assert (tuned.rates.prompt, tuned.rates.depth, tuned.rates.attention_bias) == pytest.approx((prompt, depth, 0.05))
    assert tuned.initial_bias[-1] == bias


def test_a_generative_model_that_attends_refuses_a_warm_start():
    with pytest.raises(SettingError, match=r"prompt\.warm_start=true does not go with"):
        learn(tiny_backbone("gpt2", "causal"), prompt={"warm_start": True}, **ATTEND)


@pytest.mark.parametrize("steps", [1, 5])
def test_a_run_that_diverges_is_an_error(backbone, steps):
    with pytest.raises(TrainingError, match=r"lower train\.rate"):
        learn(backbone, train={"rate": 1e30, "steps": steps})


def test_the_memory_holds_neither_texts_nor_labels(stream):
    header = json.loads(stream[0].memory[8 : 8 + int.from_bytes(stream[0].memory[:8], "little")])
    values = json.loads(header["__metadata__"]["qtuning"])
    assert values == {"format": 1, "sources": ["task0"], "evictions": 0}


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
