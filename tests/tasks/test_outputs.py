import csv
import json
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from qtuning.errors import DataError, InputError
from qtuning.tasks.inputs import BATCH_ROWS, read_inputs
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.outputs import write_answers
from tests.tasks.tables import CSV, workbook

SURE = {"label": "a", "probabilities": {"a": 0.75, "b": 0.25}}


def echo(text):
    return {"output": text.upper()}


def predict(source, path, answer=echo, **options):
    batches = read_inputs(source, ReadOptions(**options))
    write_answers(path, ((batch, list(map(answer, batch.texts))) for batch in batches))
    if path is None:
        return None
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


@pytest.fixture(params=["csv", "jsonl", "parquet"])
def output(request, tmp_path):
    return tmp_path / f"answers.{request.param}"


def test_order_and_other_columns_survive_and_an_empty_text_keeps_its_place(write, output):
    table = [(f"{n:04}", "" if n % 7 == 0 else f"té {n}", "NA") for n in range(BATCH_ROWS + 50)]
    answered = predict(write("id,text,Label\n" + "".join(",".join(row) + "\n" for row in table)), output)
    assert list(answered[0]) == ["id", "text", "input_label", "output"]
    assert [tuple(value or "" for value in row.values()) for row in answered] == [(*r, r[1].upper()) for r in table]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text\na\n\nb\n\n"),
        ("a.csv", 'text\na\n""\nb\n'),
        ("a.csv", "text,note\na,\n,\n\nb,\n"),
        ("a.txt", "a\n\nb\n"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": null}\n{"text": "b"}\n'),
        ("a.xlsx", workbook(Rows=[["text"], ["a"], [], ["b"]])),
    ],
    ids=range(6),
)
def test_an_empty_text_in_each_format(write, name, content):
    assert next(read_inputs(write(content, name))).texts == ["a", "", "b"]


def test_probabilities(write, output):
    first, empty = predict(write("text,label,input_label\nx,y,z\n,y,z\n"), output, lambda _: SURE)
    spread = {"label": "a", "probabilities.a": "0.75", "probabilities.b": "0.25"}
    answer = spread if output.suffix == ".csv" else SURE
    assert first == {"text": "x", "input_input_label": "y", "input_label": "z", **answer}
    assert not any(empty[key] for key in answer)


def test_standard_output_gets_json_lines(write, capsys):
    predict(write('{"text": "é", "n": 1.5, "tags": ["x"]}'), None, lambda _: SURE)
    assert json.loads(capsys.readouterr().out) == {"text": "é", "n": 1.5, "tags": ["x"], **SURE}


def test_pairs(write):
    batch = next(read_inputs(write("premise,hypothesis\na,b\n")))
    assert (batch.texts, batch.pairs) == (["a"], ["b"])


def test_a_late_key_and_a_changing_type_are_kept(output):
    records = [{"text": "a", "id": n} for n in range(1100)] + [{"text": "b", "id": "x", "late": "here"}]
    assert predict(records, output)[-1] == {"text": "b", "id": "x", "late": "here", "output": "B"}


def test_parquet_keeps_its_types(tmp_path):
    row = {"text": "a", "day": date(2024, 3, 1), "tags": [1, 2]}
    assert predict(pa.Table.from_pylist([row]), tmp_path / "a.parquet") == [{**row, "output": "A"}]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "-2+3"])
def test_formulas_stay_text_in_csv(tmp_path, text):
    row = {"text": text, "=name": "=cell", "amount": "-5.20"}
    assert predict([row], tmp_path / "a.csv", lambda _: {"output": "@answer"}) == [
        {"text": f"'{text}", "'=name": "'=cell", "amount": "-5.20", "output": "'@answer"}
    ]


def test_a_skipped_bad_row_keeps_its_place(write, tmp_path):
    answered = predict(write("id,text\n1,a\n2,b,c\n3,d\n"), tmp_path / "a.jsonl", skip_bad_rows=True)
    assert [row["output"] for row in answered] == ["A", None, "D"]


def test_answers_stream_and_a_late_fault_leaves_the_old_output(write, output):
    source = write("id,text\n" + "1,a\n" * BATCH_ROWS * 2 + '2,"open\n')
    assert len(next(read_inputs(source)).texts) == BATCH_ROWS
    output.write_text("old")
    with pytest.raises(DataError, match=f"line {BATCH_ROWS * 2 + 2}"):
        predict(source, output)
    assert output.read_text() == "old"
    assert set(output.parent.iterdir()) == {source, output}


@pytest.mark.parametrize("name", ["answers.xls", "missing/answers.csv"])
def test_an_impossible_output_is_refused_before_any_answer(write, tmp_path, name):
    with pytest.raises(InputError, match="Cannot write rows"):
        predict(write(CSV), tmp_path / name, pytest.fail)
