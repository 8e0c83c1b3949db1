import json

from benchmarks.accuracy import peer_tables
from benchmarks.accuracy import tables as accuracy_tables
from qtuning.models.pins import DEFAULT_MODEL

SCORES = {
    (DEFAULT_MODEL, "lora@0.01", "test"): 0.8,
    (DEFAULT_MODEL, "lora@0.003", "test"): 0.6,
    (DEFAULT_MODEL, "lora@0.1", "validation"): 0.9,
    ("another", "lora@0.01", "test"): 1.0,
}


def test_a_peer_has_its_best_test_score_and_a_mean_needs_every_task(tmp_path, monkeypatch):
    results = [
        {"run": {"model": model, "task": "sst2", "learner": learner, "split": split}, "score": score}
        for (model, learner, split), score in SCORES.items()
    ]
    (tmp_path / "answers.jsonl").write_text("".join(json.dumps(result) + "\n" for result in results))
    ours = {"run": [DEFAULT_MODEL, "test", "sst2", 20, 0, "default"], "accuracy": 0.7}
    (tmp_path / "few_rows.jsonl").write_text(json.dumps(ours))
    for module in (peer_tables, accuracy_tables):
        monkeypatch.setattr(module, "RESULTS", tmp_path)
    lines = peer_tables.against_peers().splitlines()
    assert "| sst2 | 70.0 |  | 80.0 |  |  |" in lines and "| **Mean of all** |  |  |  |  |  |" in lines
