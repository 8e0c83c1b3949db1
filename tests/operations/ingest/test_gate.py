from tests.streams import drain, new_stream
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
    stream.add("a", tiny_task())
    outcome = drain(stream)[1]
    assert outcome.kind == "hold" and "cannot compare" in outcome.reason
