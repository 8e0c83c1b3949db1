import json

import pytest

from benchmarks.accuracy.against_peers import Run, measure
from qtuning.settings import Machine
from tests.learners import tiny_pin
from tests.tiny import tiny_tags, tiny_task


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("learner", ["train.steps=1", "frozen"])
def test_validation_reads_no_test_row_for_one_label_or_several(tmp_path, learner):
    for name, rows in (("clinc150", tiny_task(30).to_pylist()), ("nlupp_banking", tiny_tags())):
        write(tmp_path / f"intents/{name}/train.jsonl", rows)
        write(tmp_path / f"intents/tuning/{name}.jsonl", rows)
    write(tmp_path / "intents/tuning/clinc150_off_topic.jsonl", [{"text": "9#9#9#9#"}])
    one, several = (
        measure(tmp_path, Run(tiny_pin().id, task, learner, "validation"), Machine(device="cpu"))
        for task in ("clinc150", "nlupp")
    )
    assert one["accuracy"] == pytest.approx(one["mean_recall"]) and one["accuracy"] > 0.8 and several["micro_f1"] > 0.7
    assert one.get("off_topic_flagged") == (None if learner == "frozen" else 1)
