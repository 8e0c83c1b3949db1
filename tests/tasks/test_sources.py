import gzip
import io
import subprocess
import sys

import boto3
import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from qtuning.tasks.data import digest, from_parquet, to_parquet
from qtuning.tasks.reader import read_labelled, read_task
from tests.tasks.tables import BODY, CSV, RECORDS, ROWS, refusal, rows


def classes(labels):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["delivery", "billing"])
    )
    return datasets.Dataset.from_dict({"text": [text for text, _ in ROWS], "label": labels}, features)


@pytest.mark.parametrize("make", [list, pa.Table.from_pylist, pd.DataFrame, datasets.Dataset.from_list])
def test_a_table_in_memory_is_the_same_task_as_its_file(write, make):
    assert rows(make(RECORDS)) == ROWS
    assert digest(read_task(make(RECORDS))) == digest(read_task(write(CSV)))


def test_pandas_gaps_are_bad_rows_and_leave_whole_numbers_whole():
    frame = pd.DataFrame({"text": ["a", "b", "c", pd.NA], "label": [1, np.nan, np.int64(0), 1]})
    assert "the DataFrame, row 2: the label is empty" in refusal(frame)
    assert rows(frame, skip_bad_rows=True) == [("a", "1"), ("c", "0")]


def test_class_numbers_become_names_in_every_form(tmp_path):
    dataset = classes([0, 0, 1, 1])
    dataset.save_to_disk(tmp_path / "saved")
    dataset.to_parquet(tmp_path / "task.parquet")
    assert rows(dataset) == rows(tmp_path / "saved") == rows(tmp_path / "task.parquet") == ROWS
    assert rows(dataset.select([3, 0])) == [ROWS[3], ROWS[0]]


def test_saved_splits_are_kept_and_a_test_split_without_labels_is_not(tmp_path):
    splits = {"train": classes([0, 0, 1, 1]), "validation": classes([1, 1, 1, 0]), "test": classes([-1] * 4)}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    data = read_task(tmp_path)
    assert [len(table) for table in data.splits.values()] == [4, 4, 0]
    assert "[test] has no labels, so it was left out" in data.notes[0]


def test_a_folder_may_mix_formats_and_shards(write, tmp_path):
    write(CSV, "data/train-00001-of-00002.csv")
    write("text,label\nFirst,billing\n", "data/train-00000-of-00002.csv")
    write(gzip.compress(b'{"Text": "a", "Label": "billing"}'), "tickets_Dev.jsonl.gz")
    write(to_parquet(pa.Table.from_pylist(RECORDS[:2])), "TEST.parquet")
    for name in ("README.txt", ".train.csv", "~$train.xlsx", "extra.csv"):
        write("ignored", name)
    data = read_task(tmp_path)
    assert rows(tmp_path) == [("First", "billing"), *ROWS]
    assert (len(data.validation), data.test.to_pylist()) == (1, RECORDS[:2])
    assert "extra.csv named no split" in data.notes[0]
    assert read_labelled(tmp_path) == data.test


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "has no train file: it holds no data files"),
        ({"a.csv": CSV, "test.csv": CSV}, "it holds test.csv, a.csv"),
        ({"train.csv": CSV, "train_old.csv": CSV}, "train.csv or train_old.csv could be the train file"),
        ({"train.csv": CSV, "test.csv": "text,target\n" + BODY}, "test.csv has text and target, but the training"),
        ({"train.csv": CSV, "test.csv": CSV + "a,\n"}, "test.csv, line 6: the label is empty"),
        ({"train.csv": CSV, "test.csv": "text,label\n"}, "test.csv has a header and no rows"),
    ],
)
def test_an_unclear_folder_is_refused(write, tmp_path, files, cause):
    for name, content in files.items():
        write(content, name)
    assert cause in refusal(tmp_path)


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CSV.encode())))
    assert rows("-") == ROWS


def test_a_mistyped_path_is_not_a_hub_id():
    assert "no such file or folder" in refusal("data/tickets")


def test_an_unknown_url_is_refused_without_repeating_its_password():
    assert refusal("ftp://ann:secret@127.0.0.1/a.csv").startswith("This ftp:// URL cannot be read.")
    assert "secret" not in refusal("s3://ann:secret@bucket/a.csv")


def test_files_and_folders_on_s3(bucket):
    client = boto3.Session().client("s3")
    for key, body in {"a b.csv": CSV, "in/train.csv": CSV, "in/test.csv": CSV + "a,b\n", "in2/test.csv": ""}.items():
        client.put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=body.encode())
    assert rows(f"{bucket}/a b.csv") == ROWS
    for url in (f"{bucket}/in", f"{bucket}/in/"):
        data = read_task(url)
        assert (len(data.train), len(data.test), data.origin) == (4, 5, url)
    assert "no such file or folder" in refusal(f"{bucket}/nothing.csv")
    assert "-not does not exist" in refusal(f"{bucket}-not/a.csv")


def test_stored_bytes_do_not_depend_on_chunks():
    whole = pa.Table.from_pylist(RECORDS * 1000)
    assert to_parquet(pa.Table.from_batches(whole.to_batches(7))) == to_parquet(whole)
    assert from_parquet(to_parquet(whole)) == whole


def test_the_digest_never_changes_and_tells_splits_apart():
    pinned = "505fc29fee52d787af8913f0f70debb269f7584dc9dbae3ac36b56bf9dd0372f"
    assert digest(read_task({"train": RECORDS[:3], "test": RECORDS[3:]})) == pinned
    assert digest(read_task({"train": RECORDS[:3], "test": RECORDS[:1]})) != pinned


def test_reading_a_file_imports_nothing_heavy(write):
    script = (
        "import sys, qtuning.tasks.names, qtuning.tasks.options; assert 'pyarrow' not in sys.modules;"
        "from qtuning.tasks import outputs, reader, report;"
        "report.check_task(reader.read_task(sys.argv[1]));"
        "print(*{'torch', 'datasets', 'prefect', 'boto3', 'openpyxl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, write(CSV)], text=True) == "\n"
