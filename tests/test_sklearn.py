import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from qtuning import InputError
from qtuning.sklearn import QTuningClassifier
from tests.learners import tiny_pin
from tests.tiny import tiny_task


@pytest.fixture
def classifier():
    return QTuningClassifier(tiny_pin().id, {"train.steps": 2, "device": "cpu"})


def test_it_learns_in_a_pipeline_under_cross_validation(classifier):
    rows = tiny_task(90).to_pandas().set_axis(range(180, 0, -2))
    pipeline = make_pipeline(FunctionTransformer(lambda table: table["text"].str.upper()), classifier)
    assert cross_val_score(pipeline, rows[["text"]], rows["label"], cv=2, error_score="raise").min() > 0.7


@pytest.mark.parametrize("names", [[2, 10, 1], [3.0, 1.0, 2.0], [True, False, False], ["b", "a", "C"]])
def test_labels_come_back_as_given_and_columns_follow_classes(classifier, names):
    rows = tiny_task(60, pairs=True).to_pandas()
    texts, truth = rows[["text", "text_pair"]], names * 20
    fitted = pickle.loads(pickle.dumps(clone(classifier).fit(texts, truth)))
    assert fitted.classes_.tolist() == sorted(set(names))
    assert fitted.predict(texts).dtype == np.array(names).dtype
    assert fitted.score(texts, truth) > 0.8
    shares = fitted.predict_proba(list(texts.itertuples(index=False)))
    assert np.allclose(shares.sum(axis=1), 1)
    assert (fitted.classes_[shares.argmax(axis=1)] == fitted.predict(texts)).all()


def test_bad_input_is_named(classifier):
    with pytest.raises(NotFittedError):
        classifier.predict(["red"])
    cases = [
        (["red", None], ["a", "b"], "text at position 1"),
        (["red", "cat"], pd.Series(["a", None]), "label at position 1"),
        (["red", "cat"], ["a", "a"], "two kinds or more"),
        (["red"], ["a", "b"], "1 texts, and 2 labels"),
        (["red", "cat"], [0.5, 0.7], "fractions"),
        ([["a", "b", "c"]] * 2, [0, 1], "3 columns"),
    ]
    for texts, labels, cause in cases:
        with pytest.raises(InputError, match=cause):
            classifier.fit(texts, labels)
