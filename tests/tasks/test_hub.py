"""The Hub's clients read their address at import, so one fresh process reads every id."""

import json
import os
import re
import subprocess
import sys
from threading import Thread

import pyarrow as pa
import pytest

from qtuning.tasks.data import to_parquet
from tests.tasks.hub_server import Hub

READER = """
import json, sys
def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        print("tried to reach", arguments[0], file=sys.stderr)
        raise OSError("not the stand-in")
sys.addaudithook(stay_on_loopback)
from qtuning.errors import DataError
from qtuning.tasks.reader import read_task
for source in sys.argv[1:]:
    try:
        data = read_task(source)
        labels = sorted(set(data.train["label"].to_pylist()))
        print(json.dumps([data.origin, data.revision, labels, data.test.to_pylist()]))
    except DataError as error:
        print(json.dumps(str(error)))
"""
CARD = b"""---
configs:
- {config_name: mood, data_files: [{split: train, path: mood/train-*}, {split: test, path: mood/test-*}]}
- {config_name: other, data_files: [{split: train, path: other/train-*}]}
dataset_info:
- config_name: mood
  features:
  - {name: sentence, dtype: string}
  - {name: label, dtype: {class_label: {names: {'0': sad, '1': glad}}}}
- config_name: other
---
"""
TEST = b"text,label\nthree,007\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    with Hub() as hub:
        Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        old = hub.push("acme/codes", {"train.csv": b"text,label\none,007\ntwo,NA\n", "test.csv": TEST})
        new = hub.push("acme/codes", {"train.csv": b"text,label\none,007\ntwo,None\n", "test.csv": TEST})
        shard = to_parquet(pa.table({"sentence": ["down", "up"], "label": [0, 1]}))
        shards = ("mood/train-0.parquet", "mood/test-0.parquet", "other/train-0.parquet")
        hub.push("acme/suite", {"README.md": CARD, **dict.fromkeys(shards, shard)})
        sources = {
            "pinned": f"acme/codes@{old}",
            "branch": "hf://datasets/acme/codes",
            "config": "acme/suite:mood@main",
            "no config": "acme/suite@main",
            "no dataset": "acme/nothing@main",
            "no revision": "acme/codes@v9",
        }
        environment = {key: value for key, value in os.environ.items() if not re.match("HF_|.*_PROXY", key.upper())}
        environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path_factory.mktemp("hub"))}
        run = subprocess.run(
            [sys.executable, "-c", READER, *sources.values()], env=environment, capture_output=True, text=True
        )
        hub.shutdown()
    assert (run.returncode, run.stderr) == (0, "")
    return dict(zip(sources, map(json.loads, run.stdout.splitlines()), strict=True)) | {"old": old, "new": new}


def test_a_pinned_revision_gives_its_own_rows_as_typed(read):
    test = [{"text": "three", "label": "007"}]
    assert read["pinned"] == ["hf://datasets/acme/codes", read["old"], ["007", "NA"], test]


def test_a_branch_is_recorded_as_its_commit(read):
    assert read["branch"][1:3] == [read["new"], ["007", "None"]]


def test_the_card_gives_a_config_its_files_and_class_names(read):
    assert read["config"][3] == [{"text": "down", "label": "sad"}, {"text": "up", "label": "glad"}]


def test_a_missing_config_lists_the_choices(read):
    assert "['mood', 'other']" in read["no config"]
    assert "OWNER/NAME[:CONFIG]@REVISION" in read["no config"]


@pytest.mark.parametrize("case", ["no dataset", "no revision"])
def test_what_the_hub_lacks_is_named(read, case):
    assert "no such dataset or revision" in read[case]
