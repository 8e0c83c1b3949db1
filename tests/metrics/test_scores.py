import pytest
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from qtuning.metrics.scores import Verdict, score_label_lists, score_labels
from qtuning.operations.breakdown import by_label, with_matrix


def test_scores_agree_with_scikit_learn_and_an_unseen_label_is_wrong():
    truth, answers = ["b", "a", "a", "new", "b", "b"], ["b", "a", "b", "a", "b", "c"]
    scores = score_labels(truth, map(Verdict, answers), known=["a", "b", "c", "unused"])
    assert (scores.score, scores.unsure_share, scores.calibration_error) == (0.5, None, None)
    assert scores.metrics["macro_f1"] == pytest.approx(f1_score(truth, answers, average="macro"))
    assert scores.labels == ("a", "b", "c", "new", "unused")
    matrix = confusion_matrix(truth, answers, labels=scores.labels)
    assert list(map(list, with_matrix(scores).confusion)) == matrix.tolist()
    assert (scores.confusion, len(scores.confusion_cells)) == ((), (matrix > 0).sum())


def test_the_unsure_share_the_score_on_the_rest_and_the_calibration_error():
    verdicts = [
        Verdict("a", 0.95, False),
        Verdict("b", 0.95, False),
        Verdict("a", 1.0, False),
        Verdict("b", 0.55, True),
    ]
    scores = score_labels(list("aaaa"), verdicts, known="ab")
    assert (scores.unsure_share, scores.sure_score) == (0.25, pytest.approx(2 / 3))
    assert scores.calibration_error == pytest.approx((0.9 + 0.55) / 4)


def test_scores_of_label_lists_agree_with_scikit_learn():
    truth, answers = [["a", "b"], [], ["c"], ["a"], []], [["a"], [], ["a", "c"], ["a"], ["b"]]
    scores = score_label_lists(truth, answers, [False, False, True, False, True], ["a", "b", "c", "unused"])
    marks = [MultiLabelBinarizer(classes=list("abc")).fit_transform(side) for side in (truth, answers)]
    expected = {f"{kind}_f1": f1_score(*marks, average=kind) for kind in ("micro", "macro")}
    assert scores.metrics == pytest.approx(expected | {"exact_match": accuracy_score(*marks)})
    assert (scores.score, scores.unsure_share, scores.sure_score) == pytest.approx((expected["micro_f1"], 0.4, 0.8))
    assert tuple(dict(by_label(scores)["a"]).values()) == (pytest.approx(2 / 3), 1, 2)
