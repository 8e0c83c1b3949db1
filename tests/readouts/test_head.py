import math
import random

import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch.nn.functional import one_hot, pad

from qtuning.inference.answerer import Answerer
from qtuning.learning.prompt import Prompt
from qtuning.learning.snapshot import Snapshot
from qtuning.models.compatibility import resolve_settings
from qtuning.readouts.head.leave_one_out import LeaveOneOut
from qtuning.readouts.head.regressions import fit_logistic, fit_ridge
from qtuning.readouts.readout import new_readout
from qtuning.settings import Settings
from qtuning.settings.recipes import HeadRules
from tests.learners import change_recipe, learn, tiny_backbone, tiny_pin
from tests.tiny import tiny_task

FEW_LABELS, CROP_TOKENS = HeadRules().few_labels, HeadRules().crop_tokens


def new_head(**columns):
    return new_readout(tiny_backbone(), "classification", pa.table(columns), resolve_settings(tiny_pin(), Settings()))


def test_the_logistic_fit_agrees_with_scikit_learn():
    torch.manual_seed(0)
    features, truth, counts = torch.randn(40, 12) + 2, torch.arange(40) % 3, torch.rand(40) + 0.5
    weight, bias = fit_logistic(features, truth, counts, 3, 5.0, 100)
    expected = LogisticRegression(C=5.0, tol=1e-8, max_iter=5000).fit(features.double(), truth, counts.double())
    np.testing.assert_allclose((features @ weight.T + bias).softmax(1), expected.predict_proba(features), atol=3e-3)


@pytest.mark.parametrize("count", [0, 3])
def test_the_ridge_fit_agrees_with_scikit_learn_on_features_extended_by_the_axes(count):
    torch.manual_seed(0)
    features, truth, counts = torch.randn(40, 12) + 2, torch.arange(40) % 5 % 3, torch.rand(40) + 0.5
    axes, asked, shares = torch.randn(count, 12), torch.randn(6, 12), torch.tensor([0.4, 0.4, 0.2])

    def extended(rows):
        centred = rows - features.mean(dim=0)
        return pad(torch.cat([centred, centred @ axes.T], dim=1), (0, 1), value=1).double()

    weight, bias = fit_ridge(features, truth, counts, 3, 0.8, axes)
    ridge = Ridge(0.8, fit_intercept=False).fit(extended(features), one_hot(truth) - shares, counts.double())
    np.testing.assert_allclose(asked @ weight.T + bias - shares, ridge.predict(extended(asked)), atol=2e-3)


@pytest.mark.parametrize("classes", [2, FEW_LABELS, FEW_LABELS + 1])
def test_a_head_learns_few_labels_and_many(classes):
    texts = list("abcdefghijklmnopqrstuvwxyz"[:classes])
    table = pa.table({"text": texts * 4, "label": [str(number) for number in range(classes)] * 4})
    trained = learn(tiny_backbone(), table=table, train={"steps": 0})
    answers = Answerer(tiny_backbone(), trained.snapshot).answer(texts)
    assert min(answer["probabilities"][str(number)] for number, answer in enumerate(answers)) > 0.5


def test_where_the_texts_tell_nothing_only_recipe_1_favours_the_commonest_label():
    table = pa.table({"text": ["the"] * 10, "label": list("0111111112")})
    snapshots = (learn(tiny_backbone(), table=table, train={"steps": 0}, recipe=recipe).snapshot for recipe in (1, 2))
    first, second = (Answerer(tiny_backbone(), snapshot).answer(["the"])[0] for snapshot in snapshots)
    assert (first["label"], first["unsure"]) == ("1", None)
    assert list(second["probabilities"].values()) == pytest.approx([1 / 3] * 3, abs=0.01)


@pytest.mark.parametrize("recipe", [1, 2])
def test_label_words_decide_where_the_rows_do_not(recipe):
    table = pa.table({"text": ["the"] * 4, "label": ["red_cat", "OneDog"] * 2})

    def answers(label_words):
        trained = learn(
            tiny_backbone(), table=table, readout={"label_words": label_words}, train={"steps": 0}, recipe=recipe
        )
        return Answerer(tiny_backbone(), trained.snapshot).answer(["red cat", "one dog"])

    assert [answer["label"] for answer in answers(True)] == ["red_cat", "OneDog"]
    assert min(max(answer["probabilities"].values()) for answer in answers(True)) > 0.5
    assert [answer["probabilities"]["OneDog"] for answer in answers(False)] == pytest.approx([0.5, 0.5], abs=1e-3)


@pytest.mark.parametrize(
    ("labels", "used"),
    [(["0", "1"], 0), (["A", "B"], 0), (["LABEL_0", "LABEL_1"], 0), (["no", "yes"], 2), (["好", "坏"], 2)],
)
def test_codes_are_not_words(labels, used):
    assert len(new_head(text=["a", "b"], label=labels).label_rows) == used


def test_a_step_sees_a_stretch_of_a_long_text_and_the_whole_of_a_pair():
    torch.manual_seed(0)
    long = " ".join("abcdefghijklmnopqrstuvwxyz" * 4)
    head = new_head(text=["a", "b"], label=["x", "y"])
    (single,) = head.encode(pa.table({"text": [long]}))
    crops = head.vary([single] * 8)
    assert {(len(crop.ids), len(crop.types), crop.ids[0], crop.ids[-1]) for crop in crops} == {
        (CROP_TOKENS, CROP_TOKENS, single.ids[0], single.ids[-1])
    }
    assert len({tuple(crop.ids) for crop in crops}) > 1
    pair = head.encode(pa.table({"text": [long], "text_pair": ["cat"]}))
    assert head.vary(pair) == pair


@pytest.mark.parametrize("places", [[3, 0, 11], [None, 5, None]])
def test_leaving_one_out_agrees_with_a_ridge_regression_on_the_other_rows(places):
    torch.manual_seed(0)
    features, truth, counts, asked = torch.randn(12, 20), torch.arange(12) % 3, torch.rand(12) + 0.5, torch.randn(3, 20)
    found = LeaveOneOut(features, truth, counts, classes=3, penalty=0.8).scores(asked, places)
    table, asked = (pad(rows - features.mean(dim=0), (0, 1), value=1) for rows in (features, asked))
    for scores, row, place in zip(found, asked, places, strict=True):
        others = [other for other in range(12) if other != place]
        ridge = Ridge(0.8, fit_intercept=False).fit(table[others], one_hot(truth)[others] - 1 / 3, counts[others])
        np.testing.assert_allclose(scores, ridge.predict(row[None])[0], atol=1e-4)


def test_a_step_cannot_score_a_row_by_its_own_label(monkeypatch):
    """These labels are arbitrary, so only a head that has seen a row can know it."""
    change_recipe(monkeypatch, head=HeadRules(input_dropout=0.0))
    table = pa.table({"text": list("abcdefghijklmnopqrstuvwx"), "label": list("01" * 12)})

    def loss(leave_one_out):
        settings = resolve_settings(tiny_pin(), Settings(readout={"leave_one_out": leave_one_out}))
        head, bare = new_readout(tiny_backbone(), "classification", table, settings), Prompt(torch.empty(0, 32))
        head.calibrate(bare, head.encode(table))
        return head.loss(bare, head.vary(head.encode(table)), training=True) / len(table)

    assert loss(False) < math.log(2) / 2
    assert loss(True) > 0.9 * math.log(2)


def test_steps_lower_the_loss_of_rows_that_are_left_out(monkeypatch):
    change_recipe(monkeypatch, head=HeadRules(input_dropout=0.0))

    def loss(steps):
        table = tiny_task(16)
        prompt = Snapshot.from_bytes(learn(tiny_backbone(), table=table, train={"steps": steps}).snapshot).prompt
        head = new_head(**table.to_pydict())
        head.calibrate(prompt, head.encode(table))
        return head.loss(prompt, head.vary(head.encode(table))[:16], training=True)

    assert loss(20) < 0.98 * loss(0)


def test_the_ridge_head_takes_a_bounded_table_and_follows_the_steps(monkeypatch):
    change_recipe(monkeypatch, head=HeadRules(left_out_rows=3))
    torch.manual_seed(0)
    head = new_head(text=["a", "b"], label=["0", "1"])
    rows = head.encode(pa.table({"text": ["cat", "dog", "red", "one", "two"], "label": list("01010")}))
    head.calibrate(Prompt(torch.empty(0, 32)), rows)
    before, batch = head.left_out.centred + head.left_out.mean, head.vary(rows[2:])
    assert [row.place for row in batch] == [2, None, None]
    head.loss(Prompt(torch.randn(4, 32)), batch, training=True)
    head.vary(rows)
    moved = (head.left_out.centred + head.left_out.mean - before).norm(dim=1) > 1e-4
    assert moved.tolist() == [False, False, True]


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
    head = new_head(text=["a", "b"], text_pair=["c", "d"], label=["x", "y"])
    rows = head.encode(pa.table({"text": ["cat", "cat"], "text_pair": ["dog", ""]}))
    assert [row.second for row in rows] == [3, 3]
