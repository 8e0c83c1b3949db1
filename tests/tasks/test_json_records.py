import json

import pandas as pd
import pytest

from tests.tasks.tables import RECORDS, ROWS, refusal, rows

LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_each_shape_that_pandas_writes(write, orient):
    assert rows(write(pd.DataFrame(RECORDS).to_json(orient=orient), "task.json")) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        LINES.replace("\n", ",\n"),
        LINES.replace("\n{", "\n\ufeff{"),
        '{"version": 1,\n"data": [\n' + LINES.strip().replace("\n", ",\n") + "]}",
        "[" + LINES.replace("\n", ",\n") + "]",
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        "".join(json.dumps({"text": text, "label": [label], "meta": {"a": 1}}) + "\n" for text, label in ROWS),
    ],
)
def test_untidy_json_reads_like_clean_json(write, content):
    assert rows(write(content)) == ROWS


def test_numbers_and_booleans_keep_their_spelling(write):
    labels = ["1.10", "1.1", "1.0", "1e3", "-1", "true", "12345678901234567890"]
    assert rows(write("".join(f'{{"text": 7, "label": {label}}}\n' for label in labels))) == [
        ("7", label) for label in labels
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "cut', "it is not valid JSON"),
        ('["a", "b"]', "it is not a JSON object"),
        ('{"text": "a"}', "the label is missing"),
        ('{"text": "a", "label": NaN}', "the label is empty"),
        ('{"text": "a", "label": []}', "the label is empty"),
        ('{"text": {"en": "a"}, "label": "b"}', "it holds an object where one text is expected"),
        ('{"text": "\\ud83d", "label": "b"}', "the text holds a broken character"),
        ('{"text": "a", "label": "b", "label": "c"}', "the key 'label' appears twice"),
    ],
)
@pytest.mark.parametrize("before", ["", LINES + "\n"])
def test_a_bad_line_is_named_and_can_be_skipped(write, line, cause, before):
    path = write(f"{before}{line}\n{LINES}")
    assert f"line {6 if before else 1}: {cause}" in refusal(path)
    assert rows(path, skip_bad_rows=True) == ROWS * (2 if before else 1)


def test_a_bad_item_of_an_array_is_named_by_its_line(write):
    assert "line 18: the label is empty" in refusal(write(json.dumps([*RECORDS, {"text": "a", "label": ""}], indent=1)))


def test_an_array_that_is_cut_short_is_refused_whole(write):
    assert "never closed" in refusal(write(json.dumps(RECORDS)[:-1]), skip_bad_rows=True)
