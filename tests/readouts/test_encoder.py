"""The readouts on an encoder, and the loss that its prompts are trained on."""

import math
import random

import pyarrow as pa
import pytest
import torch

from qtuning.inference.answerer import Answerer
from qtuning.models.backbone import no_prompt
from qtuning.models.tokens.text import Text
from qtuning.prompts.prompt import Prompt
from qtuning.prompts.snapshot import Snapshot
from qtuning.readouts.encoder.learner import label_words
from qtuning.readouts.encoder.objective import CROP_TOKENS, crop
from tests.learners import learn, learner_for, tiny_backbone
from tests.tiny import tiny_task


def encoded(encoder=None, **columns):
    table = pa.table(columns | {"label": list("xy"[: len(columns["text"])])})
    return learner_for(tiny_backbone(), table, encoder=encoder or {})[0].encode(table)


def training_loss(table, prompt, **changes):
    learner, sample = learner_for(tiny_backbone(), table, **changes)
    objective = learner.objective(prompt, sample)
    return objective.loss(prompt, objective.augment(sample)).item() / len(sample)


@pytest.mark.parametrize("classes", [2, 13])
def test_a_head_learns_few_labels_and_many(classes):
    texts = list("abcdefghijklmnopqrstuvwxyz"[:classes])
    table = pa.table({"text": texts * 4, "label": [str(number) for number in range(classes)] * 4})
    trained = learn(tiny_backbone(), table=table, train={"steps": 0})
    answers = Answerer(tiny_backbone(), trained.snapshot).answer(texts)
    assert min(answer["probabilities"][str(number)] for number, answer in enumerate(answers)) > 0.5


@pytest.mark.parametrize(("prior", "expected"), [("rows", [0.1, 0.8, 0.1]), ("equal", [1 / 3] * 3)])
def test_where_the_texts_tell_nothing_the_probabilities_are_the_prior(prior, expected):
    table = pa.table({"text": [chr(0x4E00 + n) for n in range(10)], "label": list("0111111112")})
    trained = learn(tiny_backbone(), table=table, train={"steps": 0}, labels={"prior": prior})
    (answer,) = Answerer(tiny_backbone(), trained.snapshot).answer(["\u4e99"])
    assert list(answer["probabilities"].values()) == pytest.approx(expected, abs=0.01)


def test_a_generative_model_s_probabilities_differ_between_the_priors_by_the_labels_shares():
    table, backbone = tiny_task(18).take([0, 1, 3, 6, 9]), tiny_backbone("t5")

    def odds(prior):
        trained = learn(backbone, table=table, train={"steps": 1}, labels={"prior": prior})
        shares = Answerer(backbone, trained.snapshot).answer(["cat"])[0]["probabilities"]
        return shares["number"] / shares["colour"]

    assert odds("rows") / odds("equal") == pytest.approx(4, rel=1e-3)


def test_label_words_decide_where_the_rows_do_not():
    table = pa.table({"text": ["the"] * 4, "label": ["red_cat", "OneDog"] * 2})

    def answers(words):
        trained = learn(tiny_backbone(), table=table, readout={"label_words": words}, train={"steps": 0})
        return Answerer(tiny_backbone(), trained.snapshot).answer(["red cat", "one dog"])

    assert [answer["label"] for answer in answers(True)] == ["red_cat", "OneDog"]
    assert min(max(answer["probabilities"].values()) for answer in answers(True)) > 0.5
    assert [answer["probabilities"]["OneDog"] for answer in answers(False)] == pytest.approx([0.5, 0.5], abs=1e-3)


@pytest.mark.parametrize(
    ("labels", "used"),
    [(["0", "1"], 0), (["A", "B"], 0), (["LABEL_0", "LABEL_1"], 0), (["no", "yes"], 2), (["好", "坏"], 2)],
)
def test_codes_are_not_words(labels, used):
    assert len(label_words(labels)) == used


@pytest.mark.parametrize(("prefix", "front"), [("", 1), ("the cat is red: ", 6)])
def test_an_update_sees_a_window_of_a_long_text_behind_the_whole_text_prefix(prefix, front):
    torch.manual_seed(0)
    (text,) = encoded({"text_prefix": prefix}, text=[" ".join("abcdefghijklmnopqrstuvwxyz" * 4)])
    crops = [crop(text).cropped() for _ in range(8)]
    for one in crops:
        assert (one.ids[:front], one.ids[-1]) == (text.ids[:front], text.ids[-1])
        assert len(one.ids) == len(one.types) == front + CROP_TOKENS + 1
    assert len({tuple(one.ids) for one in crops}) > 1


def test_a_pair_is_not_cropped():
    (pair,) = encoded(text=["a b " * 50], text_pair=["cat"])
    assert crop(pair) == pair


def test_an_update_cannot_score_an_example_by_its_own_label():
    """These labels are arbitrary, so only a head that has seen an example can know it."""
    table, bare = (
        pa.table({"text": list("abcdefghijklmnopqrstuvwx"), "label": list("01" * 12)}),
        no_prompt(tiny_backbone()),
    )
    assert training_loss(table, bare, readout={"leave_one_out": False}) < math.log(2) / 2
    assert training_loss(table, bare) > 0.9 * math.log(2)


def test_updates_lower_the_loss_of_held_out_examples():
    def loss(steps):
        prompt = Snapshot.from_bytes(
            learn(tiny_backbone(), table=tiny_task(16), train={"steps": steps}).snapshot
        ).prompt
        torch.manual_seed(0)
        return training_loss(tiny_task(16), prompt)

    assert loss(60) < 0.98 * loss(0)


def test_the_held_out_head_is_fitted_again_once_a_quarter_of_the_examples_have_newer_features():
    torch.manual_seed(0)
    learner, sample = learner_for(tiny_backbone(), tiny_task(12))
    objective, moved = learner.objective(no_prompt(tiny_backbone()), sample), []
    before, prompt = objective.data.features, Prompt(torch.randn(4, 32))
    for indices in ([0, 1], [5], [6]):
        batch = objective.augment(sample.take(indices))
        moved.append((objective.data.features != before).any(dim=1).nonzero().flatten().tolist())
        objective.loss(prompt, batch)
    assert moved == [[], [], [0, 1, 5]]


def test_a_head_learns_whether_two_texts_are_the_same():
    """No linear head on the mean of both texts can."""
    draw, words = random.Random(0), list("abcdefghijklmnopqrstuvwxyz")

    def pairs(count):
        rows = [(*draw.sample(words, 2), number % 2) for number in range(count)]
        return pa.Table.from_pylist(
            [{"text": a, "text_pair": a if same else b, "label": str(same)} for a, b, same in rows]
        )

    trained = learn(tiny_backbone(), table=pairs(80), train={"steps": 0})
    assert Answerer(tiny_backbone(), trained.snapshot).score(pairs(60)).score > 0.9


def test_a_pair_with_an_empty_second_text_is_still_a_pair():
    rows = encoded(text=["cat", "cat"], text_pair=["dog", ""])
    assert [row.second for row in rows] == [3, 3]


@pytest.mark.parametrize(
    ("own", "middle", "rarest"),
    [([90, 10, 20, 30, 80, 80], [20, 30], [90, 80]), ([10], [10], [10]), ([], [], [])],
)
def test_an_excerpt_keeps_the_special_tokens_and_the_text_prefix(own, middle, rarest):
    ids = [101, 500, *own, 102]
    text = Text(ids, [0] * len(ids), label=1, first=2, further=(Text(ids, ids),), by_topic=True)
    assert text.excerpts() == tuple(
        Text([101, 500, *kept, 102], [0] * (3 + len(kept)), first=2) for kept in (middle, rarest)
    )
