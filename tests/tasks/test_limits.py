import gzip
import io
import json
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from qtuning.errors import InputError
from qtuning.tasks import limits
from qtuning.tasks.data import to_parquet
from qtuning.tasks.names import check_name
from qtuning.tasks.reader import read_task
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


CAPPED = """
import sys
from qtuning.errors import DataError
from qtuning.tasks.reader import read_task
for path in sys.argv[1:]:
    try:
        read_task(path)
    except DataError as error:
        print(error)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def test_a_small_file_of_one_repeated_text_is_refused_in_little_memory(tmp_path):
    count, text = 8000, "a" * 900_000
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), [text])
    lists = pa.ListArray.from_arrays([0, count], repeated)
    for name, column in {"plain": repeated, "typed": repeated, "list": lists}.items():
        table = pa.table({"text": column, "label": ["a", "b"] * (len(column) // 2) or ["a"]})
        pq.write_table(table, tmp_path / f"{name}.parquet", store_schema=name == "typed", compression="zstd")
    with (
        zipfile.ZipFile(io.BytesIO(workbook(Tickets=[("text", "label")]))) as plain,
        zipfile.ZipFile(tmp_path / "shared.xlsx", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        space = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
        cells = '<row><c t="s"><v>0</v></c></row>' * count
        parts = {name: plain.read(name).decode() for name in plain.namelist()}
        kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
        named = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", named)
        parts["xl/sharedStrings.xml"] = f"<sst {space}><si><t>{text}</t></si></sst>"
        parts["xl/worksheets/sheet1.xml"] = f"<worksheet {space}><sheetData>{cells}</sheetData></worksheet>"
        for name, part in parts.items():
            packed.writestr(name, part)
    paths = list(tmp_path.iterdir())
    *refusals, peak = subprocess.check_output([sys.executable, "-c", CAPPED, *paths], text=True).splitlines()
    assert ["unpacks to more than the limit" in line for line in refusals] == [True] * 4
    assert max(path.stat().st_size for path in paths) < 20_000 and int(peak) < 400_000


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"])
def test_parquet_without_a_dictionary_is_read_and_limited_too(tmp_path, monkeypatch, encoding):
    path, table = tmp_path / "rows.parquet", pa.Table.from_pylist([row | {"text": LONG} for row in RECORDS * 5])
    pq.write_table(table, path, use_dictionary=False, column_encoding={"text": encoding})
    assert len(rows(path)) == 20
    monkeypatch.setattr(limits, "FILE_BYTES", 100_000)
    assert "unpacks to more than the limit" in refusal(path)


@pytest.mark.parametrize("code", ["\x1b[31m", "\x1b", "\x07", "\x0c"])
@pytest.mark.parametrize("letter", ["e", "é"])
def test_a_terminal_s_control_character_is_no_sign_of_another_encoding(write, code, letter):
    data = read_task(write(f"{CSV}r{letter}d {code}alert,a\n"))
    assert not any("was read as" in note for note in data.notes)
    assert f"r{letter}d {code}alert" in [text for table in data.splits.values() for text in table["text"].to_pylist()]
