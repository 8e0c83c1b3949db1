"""What every architecture must do, in each of its attention modes."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from qtuning.inference.answerer import Answerer
from qtuning.inference.responder import answer_mixed
from qtuning.models.loader import load_backbone
from qtuning.prompts.attended_queue import AttendedQueue
from qtuning.prompts.snapshot import Snapshot
from qtuning.settings import Machine
from qtuning.training.loop import mean_loss
from qtuning.training.train import untuned_score
from tests.learners import ATTEND, MODELS, learn, learner_for, tiny_backbone, tiny_settings
from tests.tiny import tiny_generation, tiny_task

TEXTS = ["cat", "", "the red and the blue of my green is black and white to it", "one two three"]


QUICK = {"train": {"steps": 2, "batch_size": 4}}
EVERY_RUN = [
    *[("bert", "isolated"), ("bert", "joint"), ("distilbert", "isolated"), ("roberta", "isolated")],
    *[("mpnet", "isolated"), ("modernbert", "isolated")],
    *[("t5", "isolated"), ("t5", "joint"), ("gpt2", "causal"), ("llama", "joint"), ("qwen3", "causal")],
]
"""The other pairs of architecture and mode are marked slow. All of them are held to the stock model in every run."""


@pytest.fixture(
    scope="module",
    params=[pytest.param(model, marks=[] if model in EVERY_RUN else pytest.mark.slow) for model in MODELS],
    ids="-".join,
)
def run(request):
    """Four tasks through a queue of three."""
    backbone = tiny_backbone(*request.param)
    weights = {name: tensor.clone() for name, tensor in backbone.model.state_dict().items()}
    stream = [learn(backbone, name="task0", **QUICK)]
    first = Answerer(backbone, stream[0].snapshot).answer(TEXTS)
    for number in range(1, 4):
        stream.append(learn(backbone, stream[-1].memory, tiny_task(seed=number), name=f"task{number}", **QUICK))
    return SimpleNamespace(backbone=backbone, weights=weights, first=first, stream=stream)


def assert_close(answers, expected):
    for answer, other in zip(answers, expected, strict=True):
        assert answer.get("output") == other.get("output")
        assert answer.get("probabilities") == pytest.approx(other.get("probabilities"), abs=2e-5)


def test_the_backbone_does_not_change(run):
    torch.testing.assert_close(run.backbone.model.state_dict(), run.weights, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in run.backbone.model.parameters())


def test_a_stream_that_attends_keeps_its_older_prompts_and_trains_its_prefix_on(run):
    first = learn(run.backbone, **QUICK, **ATTEND).memory
    second = learn(run.backbone, first, tiny_task(seed=1), **QUICK, **ATTEND).memory
    before, after = map(AttendedQueue.from_bytes, (first, second))
    assert torch.equal(after.tokens[:2], before.tokens)
    assert after.tokens.shape == (4, run.backbone.width)
    assert not torch.equal(after.prefix, before.prefix)


def test_the_first_task_answers_the_same_after_eviction_on_a_fresh_backbone(run):
    assert AttendedQueue.from_bytes(run.stream[-1].memory).evictions == 1
    fresh = load_backbone(run.backbone.pin, tiny_settings(run.backbone), Machine(device="cpu"))
    assert Answerer(fresh, run.stream[0].snapshot).answer(TEXTS) == run.first


def test_training_again_gives_the_same_bytes(run):
    again = learn(run.backbone, run.stream[2].memory, tiny_task(seed=3), name="task3", **QUICK)
    assert (again.snapshot, again.memory) == (run.stream[3].snapshot, run.stream[3].memory)


def test_an_answer_does_not_depend_on_its_batch(run):
    answerer = Answerer(run.backbone, run.stream[-1].snapshot)
    assert_close(answerer.answer(TEXTS), [answerer.answer([text])[0] for text in TEXTS])


def test_the_label_is_the_most_probable_one(run):
    for answer in Answerer(run.backbone, run.stream[-1].snapshot).answer(TEXTS):
        probabilities = answer["probabilities"]
        assert list(probabilities) == ["animal", "colour", "number"]
        assert sum(probabilities.values()) == pytest.approx(1)
        assert probabilities[answer["label"]] == max(probabilities.values())


def test_prediction_computes_what_training_did(run):
    answerer = Answerer(run.backbone, run.stream[-1].snapshot)
    table = tiny_task(5, seed=9)
    prompt = Snapshot.from_bytes(run.stream[-1].snapshot).prompt
    trained = answerer.readout.log_probabilities(prompt, answerer.readout.encode(table))
    expected = [{"probabilities": dict(zip(answerer.labels, row[0].exp().tolist(), strict=True))} for row in trained]
    assert_close(answerer.answer(table["text"].to_pylist()), expected)


def test_rows_of_different_tasks_answer_as_they_do_alone(run):
    two_labels = tiny_task(pairs=True).take([0, 1, 3, 4])
    tasks = [run.stream[0], run.stream[3], learn(run.backbone, table=two_labels, train={"steps": 0})]
    if run.backbone.pin.family != "encoder":
        tasks.append(learn(run.backbone, table=tiny_generation(1), kind="generation", train={"steps": 0}))
    answerers = [Answerer(run.backbone, trained.snapshot) for trained in tasks]
    items = [(answerer, text, "a dog" if answerer.paired else None) for text in TEXTS[1:3] for answerer in answerers]
    assert_close(answer_mixed(items), [answer_mixed([item])[0] for item in items])


def test_threads_share_a_backbone(run):
    answerers = [Answerer(run.backbone, trained.snapshot) for trained in run.stream[::3]] * 2
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda answerer: answerer.answer(TEXTS), answerers))
    assert together == [answerer.answer(TEXTS) for answerer in answerers]


def test_a_text_past_the_length_limit_is_cut(run):
    answerer = Answerer(run.backbone, run.stream[-1].snapshot)
    assert_close(answerer.answer(["cat dog " * 2100]), answerer.answer(["cat dog " * 40_000]))


def test_steps_lower_the_loss(run):
    table, fixed_head = tiny_task(6), {"readout": {"leave_one_out": False}}
    trained = (learn(run.backbone, table=table, train={"steps": steps}, **fixed_head) for steps in (0, 4))
    before, after = (Snapshot.from_bytes(one.snapshot).prompt for one in trained)
    learner, sample = learner_for(run.backbone, table, **fixed_head)
    readout = learner.fit(before, sample)
    assert mean_loss(readout, after, sample.examples, 6) < mean_loss(readout, before, sample.examples, 6)


def test_scores_lie_between_0_and_1_with_and_without_a_prompt(run):
    test = tiny_task(12, seed=9)
    scores = Answerer(run.backbone, run.stream[0].snapshot).score(test)
    untuned = untuned_score(run.backbone, "classification", tiny_task(), test, tiny_settings(run.backbone))
    assert scores.rows == sum(count for *_, count in scores.confusion_cells) == 12
    assert 0 < scores.score <= 1
    assert 0 < untuned <= 1
