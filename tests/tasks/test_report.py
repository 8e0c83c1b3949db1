import pytest

from qtuning.tasks.options import ReadOptions
from qtuning.tasks.reader import read_task
from qtuning.tasks.report import check_task


def records(prefix, count):
    return [{"text": f"{prefix} {n}", "label": "ab"[n % 2] + " x"} for n in range(count)]


def report(train=(), test=(), count_cut=None):
    splits = {"train": records("train", 10), "test": records("test", 30)}
    for split, extra in (("train", train), ("test", test)):
        splits[split] += [{"text": text, "label": label} for text, label in extra]
    return check_task(read_task(splits, ReadOptions(skip_bad_rows=True)), count_cut)


def test_a_clean_task_has_counts_and_no_warnings():
    assert report(count_cut=lambda table: 0).model_dump() == {
        "kind": "classification",
        "splits": {
            "train": {"rows": 10, "labels": {"a x": 5, "b x": 5}},
            "test": {"rows": 30, "labels": {"a x": 15, "b x": 15}},
        },
        "columns": {"text": "text", "label": "label"},
        "skipped": 0,
        "warnings": (),
    }


@pytest.mark.parametrize(
    ("extra", "warning"),
    [
        ({"train": [("new", "A x")]}, "differ only by case, spacing or a final .0 were read as one: 'A x' as 'a x'"),
        ({"train": [("new", "\uff41 \uff58")]}, "read as one: '\uff41 \uff58' as 'a x'"),
        ({"train": [("new", "a x.")]}, "count as different: 'a x' and 'a x.'"),
        ({"train": [("new", "a x ")]}, "read as one: 'a x ' as 'a x'"),
        ({"train": [("TRAIN 0", "b x")]}, "under two labels (1 in all): 'train 0' is both 'a x' and 'b x'"),
        ({"test": [("train 0", "a x")]}, "both train and test, and count in no score: 1 of 31 test rows"),
        ({"test": [("new", "c")]}, "never seen in training, so their rows count as wrong: 'c'"),
        ({"train": [("new", "c")]}, "no test row, so the score says nothing of them: 'c'"),
        ({"train": [(str(n), "a x") for n in range(45)]}, "imbalance: 'a x' has 50 training rows and 'b x' has 5"),
        ({"train": [("new", "")]}, "Bad rows skipped: 1. The first: the dict [train], row 11 (the label is empty)"),
        ({"count_cut": lambda table: len(table) // 10}, "length limit will cut 4 of 40 texts"),
    ],
)
def test_each_warning(extra, warning):
    assert warning in "\n".join(report(**extra).warnings)


def test_targets_that_look_like_classes_and_unread_columns_are_pointed_out():
    warnings = check_task(read_task([{"text": str(n), "target": n % 2, "title": "a"} for n in range(200)])).warnings
    assert warnings == (
        "Columns that were not read: 'title'.",
        "The targets take few values (2). If they are classes, pass --label 'target'.",
    )
