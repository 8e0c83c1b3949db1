"""The main job on real parts: the pretrained model, Prefect and DVC."""

import re
from importlib.resources import files

from qtuning import Stream
from tests.streams import cli, drain


def test_the_demo_learns_the_samples_and_forgets_nothing(tmp_path):
    run = cli("demo", tmp_path / "demo")
    assert run.code == 0, run.err
    assert re.search(r"card_issues( +\d\.\d{3}){6}\n", run.out) and "lost or stolen" in run.out
    assert sum(line.startswith("revision") for line in run.err.splitlines()) == 7
    assert run.err.count("De-Q") == 4

    stream = Stream(tmp_path / "demo")
    evaluation = stream.evaluate()
    assert len(evaluation.tasks) == 6 and evaluation.average >= 0.95 and evaluation.backward_transfer == 0
    texts = ["My card has still not come", "how do I activate it"]
    assert stream.predict("card_issues", texts) == stream.predict("card_issues", texts, at=1)
    assert len({entry.flow_run for entry in stream.log() if entry.kind == "learn"} - {None}) == 2

    compared = stream.diff(6, 7).compared["payment_disputes"]
    assert stream.show(7).steps[0].edit.changes.corrected >= 0.7 * 20
    assert compared.after > compared.before and " fixed" in run.out
    assert "payment_disputes is held. It scored" in run.err and stream.status().held == []
    assert stream.rows("payment_disputes") == stream.rows("payment_disputes", at=7)


def test_the_default_model_learns_a_sample_and_is_unsure_of_another_domain(tmp_path):
    stream = Stream.init(tmp_path, settings={"train.steps": 4})
    stream.add("cards", str(files("qtuning") / "samples/card_issues"))
    drain(stream)
    scores = stream.show().steps[0].scores
    assert scores.score > 0.9 and scores.unsure_share < 0.15 and scores.calibration_error < 0.1
    answers = stream.predict("cards", ["My card has still not come", "The striker scored twice in the second half"])
    assert [answer["unsure"] for answer in answers] == [False, True]
    assert stream.config()["encoder.text_prefix"] == "query: "
