import pytest
from sklearn.metrics import confusion_matrix, f1_score

from qtuning.learning.metrics import score_labels


def test_scores_agree_with_scikit_learn_and_an_unseen_label_is_wrong():
    truth, answers = ["b", "a", "a", "new", "b", "b"], ["b", "a", "b", "a", "b", "c"]
    scores = score_labels(truth, answers, known=["a", "b", "c", "unused"])
    assert scores.score == 0.5
    assert scores.metrics["macro_f1"] == pytest.approx(f1_score(truth, answers, average="macro"))
    assert scores.labels == ("a", "b", "c", "new", "unused")
    assert [list(row) for row in scores.confusion] == confusion_matrix(truth, answers, labels=scores.labels).tolist()
