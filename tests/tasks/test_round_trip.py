"""Random tables, written by other libraries in each format and dialect, read back as the same rows."""

import csv
import gzip
import io
import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.tasks.tables import rows, workbook

TRAPS = ["NA", "None", "null", "007", "1.10", "-1", "1e3", "true", "=1+1", '"', '""', "'", "\\", "{}", "[1]", "#"]
PIECES = st.sampled_from([*TRAPS, *",;|\t\n ", "\r\n", "café", "配送", "😀", "\u2028", "word", "sep=;", "_x0041"])
TEXTS = st.lists(PIECES, min_size=1, max_size=6).map("".join).filter(str.strip)
LABELS = TEXTS.map(lambda text: unicodedata.normalize("NFC", text.strip()))
TABLES = st.lists(st.tuples(TEXTS, LABELS), min_size=1, max_size=8)
HEADERS = st.sampled_from([("text", "label"), ("Text", "LABEL"), ("sentence", "Category"), ("Review Text", "intent")])
UNICODE = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])


def delimited(draw, header, table, separator):
    index, spare, reverse = draw(st.tuples(st.booleans(), st.booleans(), st.booleans()))
    file = io.StringIO()
    quoting, end = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])), draw(LINE_ENDS)
    writer = csv.writer(file, delimiter=separator, quoting=quoting)
    lines = list(draw(st.sampled_from([[], ["Export, March", ""], [f"sep={separator}"]])))
    for number, row in enumerate([header, *table]):
        writer.writerow([number or ""] * index + list(row[::-1] if reverse else row) + [""] * spare)
        lines.append(file.getvalue().removesuffix("\r\n"))
        file.seek(0)
        file.truncate()
    return (end.join(lines) + end * draw(st.integers(0, 2))).encode(draw(UNICODE))


def json_lines(draw, header, table):
    escaped = draw(st.booleans())
    lines = [json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=escaped) for row in table]
    return draw(LINE_ENDS).join(lines).encode(draw(UNICODE))


def json_document(draw, header, table):
    records = [dict(zip(header, row, strict=True)) for row in table]
    shapes = [records, {"data": records}, {"columns": header, "data": table}, columns(header, table)]
    text = json.dumps(draw(st.sampled_from(shapes)), indent=draw(st.sampled_from([None, 0, 2])), ensure_ascii=False)
    return text.encode(draw(UNICODE))


def parquet(draw, header, table):
    file = io.BytesIO()
    pq.write_table(pa.table(columns(header, table)), file, row_group_size=draw(st.integers(1, 8)))
    return file.getvalue()


def excel(draw, header, table):
    def as_text(book):
        for row in book.active.iter_rows():
            for cell in row:
                if cell.value:
                    cell.value, cell.data_type = cell.value.replace("_", "_x005F_").replace("\r", "_x000D_"), "s"

    return workbook(as_text, Tickets=[*draw(st.sampled_from([[], [["Export"], []]])), header, *table])


def columns(header, table):
    return dict(zip(header, map(list, zip(*table, strict=True)), strict=True))


WRITERS = {
    **{f"separator {mark!r}": lambda *arguments, mark=mark: delimited(*arguments, mark) for mark in ",;\t|"},
    **{writer.__name__: writer for writer in (json_lines, json_document, parquet, excel)},
}


@pytest.mark.parametrize("kind", WRITERS)
@settings(derandomize=True, max_examples=30, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(HEADERS, TABLES, st.booleans(), st.data())
def test_a_table_reads_back_the_same(write, kind, header, table, packed, data):
    content = WRITERS[kind](data.draw, header, table)
    assert rows(write(gzip.compress(content) if packed else content, "table.dat"), label_separator="") == table
