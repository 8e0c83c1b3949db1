import gzip
import json

import pyarrow as pa
import pytest

from qtuning.errors import InputError
from qtuning.tasks import limits
from qtuning.tasks.data import to_parquet
from qtuning.tasks.names import check_name
from tests.tasks.tables import CSV, RECORDS, refusal, rows, workbook

LONG = "word " * 6000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV + f"{LONG},a\n", "is more than the limit"),
        (gzip.compress(f"{CSV}{LONG},a\n".encode()), "unpacks to more than the limit"),
        (workbook(Tickets=[("text", "label"), (LONG, "a")]), "unpacks to more than the limit"),
        (to_parquet(pa.Table.from_pylist(RECORDS * 1000)), "unpacks to more than the limit"),
    ],
    ids=["csv", "gzip", "xlsx", "parquet"],
)
def test_file_size(write, monkeypatch, content, cause):
    monkeypatch.setattr(limits, "FILE_BYTES", 25_000)
    assert cause in refusal(write(content))


def test_a_json_document_has_a_lower_limit_than_json_lines(write, monkeypatch):
    monkeypatch.setattr(limits, "JSON_DOCUMENT_BYTES", 100)
    assert "Save it as JSON Lines" in refusal(write(json.dumps(RECORDS)))
    assert len(rows(write("\n".join(map(json.dumps, RECORDS))))) == 4


def test_field_length(write):
    text = "a" * limits.FIELD_CHARACTERS
    assert rows(write(f"{CSV}{text},a\n"))[-1] == (text, "a")
    assert "line 6: the text has 1,000,001 characters, over the limit" in refusal(write(f"{CSV}{text}a,a\n"))


@pytest.mark.parametrize(
    ("name", "start"), [("a.csv", "text,label\n"), ("a.jsonl", '{"text": "a"}\n{"text": '), ("a.txt", "first\n")]
)
def test_line_length(write, monkeypatch, name, start):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 1000)
    assert "line 2: it is longer than the limit" in refusal(write(start + LONG, name), skip_bad_rows=True)


@pytest.mark.parametrize("depth", [limits.NESTING, 100_000])
@pytest.mark.parametrize("layout", ["{0}\n{0}\n", "[{0}]"])
def test_nesting(write, depth, layout):
    record = '{"text": "a", "label": "b", "more": ' + "[" * depth + "]" * depth + "}"
    assert "line 1: it nests deeper than the limit of 64" in refusal(write(layout.format(record)))


def test_label_count():
    assert "limit of 10,000 labels" in refusal([{"text": "a", "label": n} for n in range(limits.LABELS + 1)])


@pytest.mark.parametrize("name", ["a", "01_clinc_phone", "Tickets-2024.v2", "a" * 64, "nullable"])
def test_safe_names(name):
    assert check_name(name) is None


@pytest.mark.parametrize(
    "name",
    ["", "..", "a..b", "a/b", "-a", "a.", "a b", "$(a)", "a\n", "é", "a" * 65, "No", "007", "1e3", "2024-03-01", "con"],
)
def test_unsafe_names(name):
    with pytest.raises(InputError, match="cannot name a task"):
        check_name(name)
