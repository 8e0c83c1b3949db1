import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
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


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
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
        (None, [0, 1], "as a list"),
        ({"red": 0, "cat": 1}, [0, 1], "not a whole dict"),
    ]
    for texts, labels, cause in cases:
        with pytest.raises(InputError, match=cause) as caught:
            classifier.fit(texts, labels)
        assert isinstance(caught.value, ValueError)
    for weights, cause in [([1], "shape"), ([0, 1], "zero"), ([-1, 1], "not negative"), ([np.nan, 1], "finite")]:
        with pytest.raises(ValueError, match=cause):
            classifier.fit(["red", "cat"], [0, 1], sample_weight=weights)
    for parameters, cause in [({"steps": -1}, "steps cannot be -1"), ({"settings": {"step": 1}}, "no setting 'step'")]:
        with pytest.raises(ValueError, match=cause):
            clone(classifier).set_params(**parameters).fit(["red", "cat"], [0, 1])


def test_columns_in_another_order_or_number_are_refused(classifier):
    rows = tiny_task(pairs=True).to_pandas().rename(columns={"text": "subject", "text_pair": "body"})
    classifier.fit(rows[["subject", "body"]], rows["label"])
    assert (classifier.feature_names_in_.tolist(), classifier.n_features_in_) == (["subject", "body"], 2)
    with pytest.raises(ValueError, match="same order"):
        classifier.predict(rows[["body", "subject"]])
    with pytest.raises(ValueError, match="missing:\n- body"):
        classifier.predict(rows[["subject"]])

    classifier.fit(rows["body"], rows["label"])
    assert not hasattr(classifier, "feature_names_in_")
    with pytest.raises(ValueError, match="X has 2 features"):
        classifier.predict([["cat", "dog"]])
    with pytest.raises(ValueError, match="two kinds"):
        classifier.fit(rows[["subject"]], ["a"] * len(rows))
    with pytest.raises(NotFittedError):
        classifier.predict(rows[["subject"]])


@pytest.mark.filterwarnings("error")
def test_a_list_of_texts_follows_a_fit_on_one_column(classifier):
    rows = tiny_task().to_pandas()
    classifier.fit(rows[["text"]], rows["label"])
    assert (classifier.predict(rows["text"].tolist()) == classifier.predict(rows[["text"]])).all()


def test_a_row_of_weight_zero_is_as_good_as_absent(classifier):
    rows = tiny_task(30).to_pandas()
    kept = rows["label"] != "colour"
    weighted = clone(classifier).fit(rows["text"], rows["label"], sample_weight=kept * 5.0)
    without = clone(classifier).fit(rows["text"][kept], rows["label"][kept])
    assert weighted.snapshot_ == without.snapshot_
    assert weighted.classes_.tolist() == ["animal", "colour", "number"]
    assert np.array_equal(
        weighted.predict_proba(rows["text"]), np.insert(without.predict_proba(rows["text"]), 1, 0, axis=1)
    )


def test_the_heavier_rows_win_where_labels_disagree(classifier):
    rows = tiny_task(60).to_pandas()
    swapped = rows["label"].map({"animal": "colour", "colour": "number", "number": "animal"})
    texts, labels = [*rows["text"], *rows["text"]], [*rows["label"], *swapped]
    for truth, weights in [(rows["label"], [9, 1]), (swapped, [1, 9])]:
        assert classifier.fit(texts, labels, np.repeat(weights, 60)).score(rows["text"], truth) > 0.8


def test_a_grid_search_reaches_the_main_settings(classifier):
    rows = tiny_task(30).to_pandas()
    search = GridSearchCV(classifier, {"prompt_length": np.arange(2, 4)}, cv=2, error_score="raise")
    assert search.fit(rows["text"], rows["label"]).best_estimator_.prompt_length in (2, 3)

    def snapshot(**parameters):
        return clone(classifier).set_params(**parameters).fit(rows["text"], rows["label"]).snapshot_

    changes = {
        "steps": 3,
        "learning_rate": 0.5,
        "batch_size": 2,
        "max_tokens": 8,
        "prompt_length": 2,
        "random_state": 1,
    }
    assert len({snapshot(), *(snapshot(**{name: value}) for name, value in changes.items())}) == 1 + len(changes)
    assert snapshot(steps=3) == snapshot(settings={"train.steps": 3})


def test_a_label_of_minus_one_marks_a_text_of_the_pool():
    table, model = tiny_task(60), {"model": tiny_pin().id, "steps": 1}
    texts, names = table["text"].to_pylist(), table["label"].to_pylist()
    few = QTuningClassifier(**model).fit(texts[:3], names[:3])
    semi = QTuningClassifier(**model).fit(texts, np.array([*names[:3], *[-1] * 57], dtype=object))
    assert list(semi.classes_) == sorted({*names}) and semi.score(texts, names) > few.score(texts, names)
    assert list(QTuningClassifier(**model).fit(texts[:6], [-1, 1] * 3).classes_) == [-1, 1]
    assert list(QTuningClassifier(**model).fit(texts[:6], [-2, -1, 1] * 2).classes_) == [-2, -1, 1]
    for marker, classes in ((None, [-1, 0, 1]), (-1, [0, 1])):
        assert list(QTuningClassifier(**model, unlabelled=marker).fit(texts[:6], [-1, 0, 1] * 2).classes_) == classes
    with pytest.raises(ValueError, match="is -1 a class"):
        QTuningClassifier(**model).fit(texts[:6], [-1, 0, 1] * 2)
