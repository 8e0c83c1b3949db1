from collections import Counter
from itertools import islice

import pyarrow as pa
import torch

from qtuning.learning.sampler import Sampler, shuffled_rows

POOL_ROWS = 4096


def test_a_large_task_holds_a_bounded_pool_with_every_label_and_trains_on_all_rows():
    torch.manual_seed(0)
    rows, encoded = 100_000, []
    table = pa.table({"text": [str(row) for row in range(rows)], "label": ["common"] * (rows - 1) + ["rare"]})
    sampler = Sampler(table, lambda part: encoded.append(len(part)) or part.to_pylist(), POOL_ROWS)
    seen = {row["text"] for batch in islice(sampler.batches(16), 10) for row in batch}
    assert encoded == [POOL_ROWS] + [16] * 10
    assert {row["label"] for row in sampler.pool[:2]} == {"common", "rare"}
    assert seen - {row["text"] for row in sampler.pool}


def test_a_small_task_is_tokenised_once():
    encoded = []
    sampler = Sampler(
        pa.table({"text": list("abcde")}), lambda part: encoded.append(len(part)) or part.to_pylist(), POOL_ROWS
    )
    assert [len(batch) for batch in islice(sampler.batches(16), 3)] == [5, 5, 5]
    assert encoded == [5]


def test_every_row_is_seen_equally_often():
    assert Counter(row for batch in islice(shuffled_rows(10, 4), 5) for row in batch) == dict.fromkeys(range(10), 2)


def test_uneven_labels_are_drawn_equally_often_and_each_row_in_turn():
    torch.manual_seed(0)
    table = pa.table({"text": list(map(str, range(112))), "label": ["big"] * 100 + ["rare"] * 2 + ["small"] * 10})
    sampler = Sampler(table, lambda rows: rows.to_pylist(), 20, uneven=1.5)
    drawn = [row for batch in islice(sampler.batches(10), 30) for row in batch]
    assert Counter(row["label"] for row in drawn) == {"big": 100, "rare": 100, "small": 100}
    assert len({row["text"] for row in drawn}) == 112 and sampler.rows_in_a_pass == 15
    assert Counter(row["label"] for row in sampler.pool) == {"big": 9, "rare": 2, "small": 9}
