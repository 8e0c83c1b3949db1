"""Two versions on the same rows: `diff`, and the gate."""

import pytest
from scipy.stats import binomtest

from qtuning.metrics.scores import Verdict, score_labels
from qtuning.operations.breakdown import breakdown
from qtuning.operations.comparison import sign_test
from tests.streams import cli, drain, new_stream
from tests.tiny import tiny_generation, tiny_task, tiny_text

TRAIN, TEST = tiny_task(60).to_pylist(), tiny_task(45, 1).to_pylist()
WITHOUT_NUMBERS = [row for row in TRAIN if row["label"] != "number"]


@pytest.mark.parametrize("counts", [(0, 1), (5, 0), (6, 0), (9, 2), (4, 4), (1400, 1500)])
def test_the_sign_test_agrees_with_scipy(counts):
    assert sign_test(*counts) == pytest.approx(binomtest(counts[0], sum(counts)).pvalue)


def test_a_fall_in_the_logged_score_is_a_rise_on_the_same_rows(stream, tmp_path):
    easy = [row for row in TEST if row["label"] != "number"]
    hard = [*TEST, *({"text": f"the {number}", "label": "other"} for number in range(9))]
    stream.add("a", {"train": WITHOUT_NUMBERS, "test": easy})
    stream.add("a", {"train": TRAIN, "test": hard})
    drain(stream)
    found = stream.diff(1, 2)
    same = found.compared["a"]
    assert found.scores["a"][1] < found.scores["a"][0] and same.conclusive and not found.warnings
    assert (same.rows, same.before, same.after) == (54, stream.evaluate("a", hard, at=1).average, found.scores["a"][1])
    assert len(same.fixed) - len(same.broken) == round(54 * (same.after - same.before)) > 10
    assert all(row.after == row.label != row.before for row in same.fixed)
    printed = cli("-C", tmp_path / "workspace", "diff", 1, 2).out
    assert f"{same.before:.3f}" in printed and "same 54 rows" in printed and same.fixed[0].text in printed
    back = stream.diff(2, 1).compared["a"]
    assert (back.before, back.after, len(back.broken)) == (same.after, same.before, len(same.fixed))


def test_rows_that_either_version_trained_on_are_left_out(stream):
    stream.add("a", {"train": TRAIN, "test": TEST[:9]})
    stream.add("a", {"train": [*TRAIN[5:], *TEST[:3]], "test": [*TRAIN[:5], *TEST[6:12]]})
    stream.add("a", {"train": TEST, "test": TRAIN[5:]})
    drain(stream)
    assert stream.diff(1, 2).compared["a"].rows == 9 and "too few rows" in stream.diff(1, 2).warnings[0]
    none = stream.diff(1, 3)
    assert (none.compared["a"].rows, none.compared["a"].before) == (0, None) and "too few rows" in none.warnings[0]


def test_a_new_name_for_a_label_is_no_gain_and_dropping_one_no_loss_at_the_gate(stream):
    stream.add("a", {"train": TRAIN, "test": TEST}, settings={"gate.max_drop": 0.1})
    stream.relabel("a", "number", "figure")
    stream.relabel("a", "figure", drop=True)
    assert [outcome.kind for outcome in drain(stream)] == ["learn"] * 3
    assert stream.diff(1, 2).compared["a"].before == stream.evaluate(at=1).average


def test_generative_versions_are_compared_where_they_can_be(tmp_path, shortcuts):
    stream = new_stream(tmp_path, family="t5")
    for table in (tiny_generation(), tiny_generation(30), tiny_text(), tiny_text(30)):
        stream.add("a", table, replace=True)
    drain(stream)
    assert stream.diff(1, 2).compared["a"].metric == "rouge_l"
    assert stream.diff(2, 3).compared == {} and "not run on the same rows" in stream.diff(2, 3).warnings[0]
    assert 0 < stream.diff(3, 4).compared["a"].after < 1 and "only the scores" in stream.diff(3, 4).warnings[0]


def test_each_label_has_its_precision_recall_and_count(abc, tmp_path):
    found = breakdown(score_labels(list("aaaabbc"), map(Verdict, "abbabab"), list("abcd")))
    assert {label: tuple(dict(one).values()) for label, one in found.by_label.items()} == {
        "a": (2 / 3, 0.5, 4),
        "b": (0.25, 0.5, 2),
        "c": (None, 0, 1),
        "d": (None, None, 0),
    }
    assert [tuple(dict(one).values()) for one in found.confusions] == [("a", "b", 2), ("b", "a", 1), ("c", "b", 1)]
    assert abc.show(task="a").steps[0].by_label == abc.evaluate().tasks["a"].by_label
    for command in ("show --task a", "evaluate a"):
        assert "precision" in cli("-C", tmp_path / "workspace", *command.split()).out
