import pytest

from qtuning.inference.answerer import Answerer
from tests.streams import cli, drain, new_stream
from tests.tiny import tiny_generation, tiny_task, tiny_text


def test_versions_are_compared_in_the_new_ones_metric(tmp_path, shortcuts, monkeypatch):
    """Both versions write the same, which is partly right and never exactly."""
    monkeypatch.setattr("qtuning.readouts.writer.Writer.answer", lambda *_: {"output": "cat dog red animal colour"})
    stream = new_stream(tmp_path, family="t5", gate__max_drop=0)
    for metric in ("token_f1", "exact_match"):
        stream.add("a", tiny_generation(), settings={"generation.metric": metric})
    first, second = drain(stream)
    assert first.scores["a"].score > 0
    assert (second.kind, second.scores["a"].score) == ("learn", 0)


def test_a_version_of_another_kind_cannot_pass_for_a_better_one(tmp_path, shortcuts):
    stream = new_stream(tmp_path, family="t5", gate__max_drop=0.5)
    stream.add("a", tiny_text())
    stream.add("a", tiny_task(), replace=True)
    outcome = drain(stream)[1]
    assert outcome.kind == "hold" and "cannot compare" in outcome.reason


def test_a_label_that_is_never_predicted_is_named_and_can_be_gated(tmp_path, shortcuts):
    stream, known = new_stream(tmp_path), tiny_task(60).to_pylist()
    fresh = [row | {"text": f"{row['text']} it"} for row in known]
    data = {"train": [*known, {"text": "zzzz qq", "label": "rare"}], "test": [*fresh, fresh[0] | {"label": "rare"}]}
    stream.add("a", data, settings={"gate.min_score": 0.8})
    stream.add("b", data, settings={"gate.min_recall": 0.5})
    learned, held = drain(stream)
    warning = "Never predicted on the test rows: 'rare' (1 row)."
    assert warning in " ".join(learned.warnings) and learned.macro_f1 < 0.76 < learned.scores["a"].score
    assert held.kind == "hold" and "recall of 'rare' is 0.000" in held.reason
    assert "macro-F1" in stream.log()[1].summary
    assert warning in cli("-C", tmp_path, "evaluate").err and warning in cli("-C", tmp_path, "show", 1).out


@pytest.mark.parametrize(("broken", "fixed", "kind"), [(14, 5, "hold"), (5, 0, "hold"), (11, 5, "learn")])
def test_the_default_gate_s_sign_test_is_one_sided(tmp_path, shortcuts, monkeypatch, broken, fixed, kind):
    """The two-sided p-values are 0.064, 0.063 and 0.21."""
    stream, test = new_stream(tmp_path), [{"text": f"cat number {n}", "label": "animal"} for n in range(40)]
    stream.add("a", {"train": tiny_task(12), "test": test})
    drain(stream)
    wrong = iter([range(fixed), range(fixed, fixed + broken)])

    def predicted(_answerer, table):
        rows = next(wrong)
        return ["colour" if row in rows else "animal" for row in range(len(table))]

    monkeypatch.setattr(Answerer, "predicted", predicted)
    stream.add("a", {"train": tiny_task(15), "test": test})
    assert [outcome.kind for outcome in drain(stream)] == [kind]
