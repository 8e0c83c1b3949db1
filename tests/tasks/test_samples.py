"""Files as people have them, each with its right rows or the reason to refuse it."""

import json
from pathlib import Path

import pytest

from qtuning.errors import DataError
from qtuning.tasks.reader import read_labelled, read_rows, read_task

INPUTS = Path(__file__).parent / "inputs"
EXPECTED = json.loads((INPUTS / "expected.json").read_text(encoding="utf-8"))
READABLE = [name for name, case in EXPECTED.items() if "rows" in case]
MESSAGES = {
    "one_class.csv": "only one label, 'delivery', and a classifier needs two",
    "list_labels.jsonl": "line 1: it holds a list where one label is expected",
    "unclosed_quote.csv": "line 4: a quote opens here and is never closed",
    "ambiguous_columns.csv": "'subject', 'details', 'team', 'priority'. Choose with --text, --text-pair, and --label",
}


@pytest.mark.parametrize("name", READABLE)
def test_rows_are_read_as_typed(name):
    assert list(read_rows(INPUTS / name)) == EXPECTED[name]["rows"]


@pytest.mark.parametrize("name", READABLE)
def test_a_tiny_task_trains_on_all_of_its_rows(name):
    data = read_task(INPUTS / name)
    assert (len(data.train), len(data.test)) == (len(EXPECTED[name]["rows"]), 0)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in READABLE])
@pytest.mark.parametrize("read", [read_task, lambda path: list(read_rows(path))], ids=["task", "rows"])
def test_refusals_name_the_file_and_the_cause(name, read):
    with pytest.raises(DataError) as refusal:
        read(INPUTS / name)
    assert name in str(refusal.value)
    assert MESSAGES[name] in str(refusal.value)


def test_one_label_is_enough_to_score_on():
    assert read_labelled(INPUTS / "one_class.csv")["label"].to_pylist() == ["delivery"] * 3
