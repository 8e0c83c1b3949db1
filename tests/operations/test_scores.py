from types import SimpleNamespace

import pytest

from qtuning.operations.scores import baseline_warning


@pytest.mark.parametrize(
    ("score", "commonest", "untuned", "named"),
    [(0.9, 0.5, 0.8, None), (0.9, 0.9, 0.8, "commonest"), (0.8, None, 0.85, "no prompt"), (1.0, 0.5, 1.0, None)],
)
def test_a_task_must_beat_both_baselines_unless_it_is_perfect(score, commonest, untuned, named):
    warning = baseline_warning(SimpleNamespace(score=score, commonest_score=commonest, untuned_score=untuned))
    assert named in warning if named else warning is None
