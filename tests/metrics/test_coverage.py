import numpy as np
import pytest

from qtuning.metrics.coverage import confidence_threshold, coverage, rows_needed


def test_the_share_is_the_largest_whose_answers_are_right_often_enough():
    confidences, right = np.linspace(1, 0.5, 100).tolist(), [True] * 76 + [False] * 24
    at_90, at_95, at_99 = coverage(confidences, right)
    assert [one.share for one in (at_90, at_95, at_99)] == [0.84, 0.8, 0.76]
    assert at_95.low < at_95.share < at_95.high and at_99.low == 0


def test_answers_of_equal_confidence_are_taken_or_left_together():
    assert coverage([0.9] * 10, [True] * 8 + [False] * 2)[0].share == 0


@pytest.mark.parametrize("precision", [0.9, 0.95, 0.99])
def test_a_threshold_takes_just_the_rows_that_are_said_to_be_needed(precision):
    count = rows_needed(precision)
    found = [confidence_threshold([0.8] * rows, [True] * rows, precision) for rows in (count - 1, count)]
    assert found == [None, pytest.approx(0.8, abs=1e-5)]


def test_a_threshold_holds_on_new_answers_though_the_model_is_overconfident():
    draw, kept = np.random.default_rng(0), []
    for _ in range(200):
        chances = draw.uniform(0.6, 1, 400)
        threshold = confidence_threshold(np.sqrt(chances).tolist(), (draw.random(400) < chances).tolist(), 0.9)
        kept.append(threshold is None or (threshold**2 + 1) / 2 >= 0.9)
    assert np.mean(kept) > 0.9
