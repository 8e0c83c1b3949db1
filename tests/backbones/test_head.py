import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from qtuning.backbones.head import CROP_TOKENS, fit_logistic
from qtuning.backbones.pinning import resolve_settings
from qtuning.operations.answering import Answerer
from qtuning.settings import Settings
from tests.learners import learn, tiny_backbone, tiny_pin


def new_head(**columns):
    return tiny_backbone().new_readout("classification", pa.table(columns), resolve_settings(tiny_pin(), Settings()))


def test_the_fit_agrees_with_scikit_learn():
    torch.manual_seed(0)
    features, truth, counts = torch.randn(40, 12) + 2, torch.arange(40) % 3, torch.rand(40) + 0.5
    weight, bias = fit_logistic(features, truth, counts, 3, 5.0)
    expected = LogisticRegression(C=5.0, tol=1e-8, max_iter=5000).fit(features.double(), truth, counts.double())
    np.testing.assert_allclose((features @ weight.T + bias).softmax(1), expected.predict_proba(features), atol=3e-3)


def test_label_words_decide_where_the_rows_do_not():
    table = pa.table({"text": ["the"] * 4, "label": ["red_cat", "OneDog"] * 2})

    def answers(label_words):
        trained = learn(tiny_backbone(), table=table, readout={"label_words": label_words}, train={"steps": 0})
        return Answerer(tiny_backbone(), trained.snapshot).answer(["red cat", "one dog"])

    assert [answer["label"] for answer in answers(True)] == ["red_cat", "OneDog"]
    assert min(max(answer["probabilities"].values()) for answer in answers(True)) > 0.7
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
