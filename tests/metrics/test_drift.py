import numpy as np
import pytest
from scipy import stats

from qtuning.metrics.drift import LEVELS, p_of_higher, p_of_label_shares, p_of_novel_texts
from qtuning.metrics.novelty import RIDGE, Novelty


def test_novelty_is_the_ridge_loss_and_its_leave_one_out_is_exact():
    known = np.random.default_rng(0).normal(size=(12, 30))
    ridge, others, left_out = RIDGE * known.var(axis=0).sum(), known[1:], known[0]
    weights = np.linalg.solve(others @ others.T + ridge * np.eye(11), others @ left_out)
    loss = np.square(left_out - weights @ others).sum() + ridge * np.square(weights).sum()
    assert Novelty(known).leave_one_out[0] == pytest.approx(loss, rel=1e-4)
    assert Novelty(others)(left_out[None])[0] == pytest.approx(loss, rel=0.02)


def test_the_permutation_tests_agree_with_scipy_s():
    known, fresh = np.random.default_rng(1).normal([[0], [0.3]], size=(2, 60)).round(1)
    assert p_of_higher(known, fresh) == pytest.approx(stats.mannwhitneyu(known, fresh, alternative="less")[1], abs=0.02)
    counts = [[40, 30, 30], [50, 85, 65]]
    sides = ([[label] for label, count in zip("abc", side, strict=True) for _ in range(count)] for side in counts)
    assert p_of_label_shares(*sides) == pytest.approx(stats.chi2_contingency(counts)[1], abs=0.01)
    assert p_of_higher([0] * 9, [0] * 9) == p_of_label_shares([[]] * 3, [[]] * 3) == 1


@pytest.mark.parametrize(("novel", "least", "most"), [(0, 0, 3), (20, 27, 30)])
def test_a_fifth_of_novel_texts_is_found_and_none_is_not(novel, least, most):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(30):
        texts = rng.normal(size=(160, 24))
        texts[160 - novel :, :3] += 3
        alarms += p_of_novel_texts(texts[:60], texts[60:]) <= LEVELS["texts"]
    assert least <= alarms <= most and sum(LEVELS.values()) < 0.05
