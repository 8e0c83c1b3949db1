from collections import Counter
from itertools import islice

import pyarrow as pa
import pytest
import torch

from qtuning.training.sampler import SAMPLE_SIZE, Sampler, shuffled_batches
from qtuning.training.task import distinct


def drawn(sampler, size, batches):
    return [row for batch in islice(sampler.batches(size), batches) for row in batch.examples]


def test_a_large_task_holds_a_bounded_sample_with_every_label_and_trains_on_all_rows():
    torch.manual_seed(0)
    rows, encoded = 30_000, []
    table = pa.table({"text": [str(row) for row in range(rows)], "labels": [["common"]] * (rows - 1) + [["rare"]]})
    sampler = Sampler(distinct(table), lambda part: encoded.append(len(part)) or part.to_pylist())
    seen = {row["text"] for row in drawn(sampler, 16, 10)}
    assert encoded == [SAMPLE_SIZE] + [16] * 10
    assert sorted(sampler.truths(2)) == [["common"], ["rare"]]
    assert seen - {row["text"] for row in sampler.sample.examples}


def test_a_small_task_is_tokenised_once():
    encoded, rows = [], distinct(pa.table({"text": list("abcde")}))
    sampler = Sampler(rows, lambda part: encoded.append(len(part)) or part.to_pylist())
    assert [len(batch) for batch in islice(sampler.batches(16), 3)] == [5, 5, 5]
    assert encoded == [5]


def test_every_row_is_seen_equally_often():
    assert Counter(row for batch in islice(shuffled_batches(10, 4), 5) for row in batch) == dict.fromkeys(range(10), 2)


def test_a_row_is_drawn_in_proportion_to_its_weight():
    torch.manual_seed(0)
    sampler = Sampler(distinct(pa.table({"text": list("abcd")}), [1, 3, 0, 6]), pa.Table.to_pylist)
    counts = Counter(row["text"] for row in drawn(sampler, 2, 1000))
    assert counts == pytest.approx({"a": 200, "b": 600, "d": 1200}, abs=40)


def test_uneven_labels_are_drawn_equally_often_and_each_row_in_turn(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("qtuning.training.sampler.SAMPLE_SIZE", 20)
    table = pa.table({"text": list(map(str, range(132))), "label": ["big"] * 100 + ["rare"] * 2 + ["small"] * 30})
    sampler = Sampler(distinct(table), pa.Table.to_pylist)
    rows = drawn(sampler, 10, 30)
    assert Counter(row["label"] for row in rows) == {"big": 100, "rare": 100, "small": 100}
    assert len({row["text"] for row in rows}) == 132 and sampler.epoch_size == 17
    assert Counter(row["label"] for row in sampler.sample.examples) == {"big": 23, "rare": 2, "small": 23}
