from collections import Counter

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from qtuning.tasks.reader import read_task
from qtuning.tasks.splits import hold_out


def task(**sizes):
    return [{"text": f"{label} {n}", "label": label} for label, size in sizes.items() for n in range(size)]


def held(records, seed=0):
    return set(read_task(records, seed=seed).test["text"].to_pylist())


def test_each_label_gives_a_fifth_and_a_lone_row_stays():
    test = read_task(task(a=100, b=20, c=2, d=1)).test
    assert Counter(test["label"].to_pylist()) == {"a": 20, "b": 4, "c": 1}


def test_the_seed_decides_and_the_order_of_rows_does_not():
    records = task(a=50, b=50)
    assert held(records) == held(records[::-1]) != held(records, seed=1)


def test_a_few_new_rows_leave_the_test_split_nearly_as_it_was():
    assert len(held(task(a=100, b=100)) - held(task(a=105, b=100))) <= 4


def test_a_large_task_keeps_a_bounded_test_split(monkeypatch):
    monkeypatch.setattr("qtuning.tasks.stratification.MOST_TEST_ROWS", 10)
    assert len(held(task(a=100, b=100))) == 10


def test_texts_that_all_repeat_still_give_a_test_split():
    assert len(read_task(task(a=2, b=2) * 10).test) == 20


def test_a_task_with_nothing_to_spare_trains_on_every_row():
    assert read_task(task(a=1, b=1) * 3).counts == {"train": 6, "validation": 0, "test": 0}


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.from_regex(" ?[a-fA-F]", fullmatch=True), st.sampled_from("xyz")), min_size=1))
def test_no_row_is_lost_no_text_is_shared_and_every_label_trains(pairs):
    table = pa.Table.from_pylist([{"text": text, "label": label} for text, label in pairs])
    train, test = ([tuple(row.values()) for row in part.to_pylist()] for part in hold_out(table, 0))
    assert Counter(train + test) == Counter(pairs)
    assert not {text.strip().lower() for text, _ in train} & {text.strip().lower() for text, _ in test}
    assert {label for _, label in train} == {label for _, label in pairs}
