import json

import pytest

from benchmarks.accuracy import read_results, run
from benchmarks.report import related, scores
from benchmarks.suites import Cell
from qtuning.settings import Machine

FINALS = {("default", 0): [0.9, 0.7], ("default", 1): [0.6, 0.6], ("per-task", 0): [0.8, 0.7]}


@pytest.fixture
def results(tmp_path):
    records = [
        {"model": "tiny", **Cell("emotion", 5, variant, order)._asdict(), "final": dict(zip("ab", final, strict=True))}
        for (variant, order), final in FINALS.items()
    ]
    records.append({**records[0], "split": "validation", "final": {"a": 0.0}})
    path = tmp_path / "results.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_a_table_has_test_scores_only_and_names_what_was_not_run(results):
    text = scores(read_results(results), [("emotion", 5), ("banking", 5)], ["default", "per-task", "frozen"])
    assert "| **qtuning, recipe 1** | 80.0 |\n| A prompt per task | 75.0 |" in text
    assert text.endswith("Not run: Frozen embeddings; banking at 5 rows.")


def test_several_orders_give_a_spread(results):
    assert "| 70.0 ± 14.1 |" in scores(read_results(results), [("emotion", 5)], ["default"])


def test_the_gain_compares_the_same_orders(results):
    assert "| emotion, 5 | 80.0 | 75.0 | +5.0 |" in related(read_results(results))


def test_a_run_skips_finished_cells_and_keeps_models_apart(results, tmp_path):
    before, cells = results.read_text(), list(read_results(results))
    assert run(cells, tmp_path / "no data", "tiny", Machine(), results, workers=1) == 0
    with pytest.raises(SystemExit, match="a file of its own"):
        run(cells, tmp_path, "another", Machine(), results, workers=1)
    assert results.read_text() == before
