"""The main job on real parts: the pretrained model, Prefect and DVC."""

import re
from importlib.resources import files
from statistics import fmean

from qtuning import Stream
from qtuning.cli.demo import TASKS
from tests.streams import cli, drain


def test_the_demo_learns_the_samples_and_forgets_nothing(tmp_path):
    run = cli("demo", tmp_path / "demo")
    assert run.code == 0, run.err
    assert "lost or stolen" in run.out and "place_name: boston" in run.out and len(run.out.splitlines()) < 50
    assert sum(line.startswith("revision") for line in run.err.splitlines()) == 6 and "De-Q" in run.err
    assert float(re.search(r"The stream gained (\S+)", run.out)[1]) > 0.03
    assert "payment_disputes is held. It scored" in run.err

    stream = Stream(tmp_path / "demo")
    evaluation = stream.evaluate(at=6)
    assert len(evaluation.tasks) == 5 and evaluation.backward_transfer == 0
    assert fmean(evaluation.tasks[task].score for task in TASKS) >= 0.95
    texts = ["My card has still not come", "how do I activate it"]
    assert stream.predict("card_issues", texts) == stream.predict("card_issues", texts, at=1)
    assert len({entry.flow_run for entry in stream.log() if entry.kind == "learn"} - {None}) == 2

    compared = stream.diff(5, 6).compared["payment_disputes"]
    assert stream.show(6).steps[0].edit.changes.corrected >= 0.7 * 20 and compared.after > compared.before
    assert stream.rows("payment_disputes") == stream.rows("payment_disputes", at=5)


def test_the_default_model_learns_a_sample_and_is_unsure_of_another_domain(tmp_path):
    stream = Stream.init(tmp_path, settings={"train.steps": 4})
    stream.add("cards", str(files("qtuning") / "samples/card_issues"))
    drain(stream)
    scores = stream.show().steps[0].scores
    assert scores.score > 0.9 and scores.unsure_share < 0.15 and scores.calibration_error < 0.1
    answers = stream.predict("cards", ["My card has still not come", "The striker scored twice in the second half"])
    assert [answer["unsure"] for answer in answers] == [False, True]
    assert stream.config()["encoder.text_prefix"] == "query: "
