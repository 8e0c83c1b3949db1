"""Files as labelling tools and public data sets have them."""

import csv
import io
import json
import zipfile
from pathlib import Path

import boto3
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.formats.workbook import write_workbook
from qtuning.tasks.inputs import read_inputs
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.reader import read_rows, read_task
from qtuning.tasks.report import check_task
from tests.streams import cli, new_stream

LAYOUTS = Path(__file__).parent / "inputs" / "layouts"
CASES = json.loads((LAYOUTS / "expected.json").read_text(encoding="utf-8"))
TABLE = "text,label\none,a\ntwo,b\nthree,a\nfour,b\n"
ROWS = [("one", "a"), ("two", "b"), ("three", "a"), ("four", "b")]


def rows(source, **options):
    return [tuple(row.values()) for row in read_rows(source, ReadOptions(**options))]


def warnings(source, **options):
    return " ".join(check_task(read_task(source, ReadOptions(**options))).warnings)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize("name", CASES)
def test_each_sample_reads_as_expected(name, tmp_path):
    case, workspace = CASES[name], tmp_path / "stream"
    new_stream(workspace)
    arguments = LAYOUTS / name, *case.get("options", ())
    if "rows" in case:
        run = cli("-C", workspace, "check", *arguments, "--rows")
        assert list(map(json.loads, run.out.splitlines())) == case["rows"]
    run = cli("-C", workspace, *(("add", "task") if "add_warns" in case else ("check",)), *arguments)
    assert bool(run.code) == ("refused" in case)
    assert case.get("refused", case.get("warns", case.get("add_warns", ""))) in run.err


@pytest.mark.parametrize(
    "content",
    [
        "label,text,,\na,one,,\nb,two,more,\na,three,,\nb,four,,\n",
        "label,text,Unnamed: 2\na,one,\nb,two, more\na,three, more\nb,four, more\n",
        "text,label,\none,a,\ntwo,more,b\nthree,a,\nfour,b,\n",
        "text,label,id,\none,a,1,\ntwo,more,b,2\nthree,a,3,\nfour,b,4,\n",
    ],
)
def test_a_text_that_spills_is_a_bad_row(write, content):
    with pytest.raises(DataError, match="line 3: it spills"):
        rows(write(content))


def test_a_spill_is_not_answered_cut_short(write):
    with pytest.raises(DataError, match="line 3: it spills"):
        list(read_inputs(write("text,,\none,,\ntwo, more,\nthree,,\n")))


@pytest.mark.parametrize(
    "content",
    [
        "text,label,\none,a,check this\ntwo,b,\nthree,a,\nfour,b,\n",
        "label,text,\na,one,x\nb,two,y\na,three,z\nb,four,\n",
    ],
)
def test_a_remark_in_an_unnamed_column_is_no_spill(write, content):
    assert rows(write(content)) == ROWS


TEXTS = st.lists(st.text('ab" ,\r', min_size=1, max_size=6).map(lambda text: f"{text}x"), min_size=2, max_size=6)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(texts=TEXTS, end=st.sampled_from(["\n", "\r\n"]), label_first=st.booleans(), quoted=st.booleans())
def test_a_tsv_reads_as_written_with_quoting_and_without(tmp_path_factory, texts, end, label_first, quoted):
    expected = [(f"{text}\nmore" if quoted and n % 2 else text, "ab"[n % 2]) for n, text in enumerate(texts)]
    table = [row[::-1] if label_first else row for row in [("text", "label"), *expected]]
    path = tmp_path_factory.mktemp("tsv") / "task.tsv"
    with path.open("w", newline="") as file:
        if quoted:
            csv.writer(file, delimiter="\t", lineterminator=end).writerows(table)
        else:
            file.writelines("\t".join(row) + end for row in table)
    assert rows(path) == expected


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "text,label\no\rne,a\ntwo,b\n", [("o\rne", "a"), ("two", "b")]),
        ("a.csv", "text,label\r\r\none,a\r\r\ntwo,b\r\r\n", ROWS[:2]),
        ("a.csv", 'text,label\r"o\nne",a\rtwo,b\r', [("o\nne", "a"), ("two", "b")]),
        ("a.csv", "text,label\none,a\rtwo,b\rthree,a\nfour,b\n", ROWS),
        ("a.txt", "o\rne\ntwo\nthree\n", [("o\rne",), ("two",), ("three",)]),
        ("a.jsonl", '{"text": "o\rne", "label": "a"}\n{"text": "two", "label": "b"}\n', [("o\rne", "a"), ("two", "b")]),
    ],
)
def test_a_carriage_return_ends_a_row_only_where_rows_end_so(write, name, content, expected):
    assert rows(write(content, name)) == expected


@pytest.mark.parametrize("mark", ",;\t|")
def test_a_table_with_no_header(write, mark):
    path = write(f'a{mark}"one, or more of them"\nb{mark}two\na{mark}three\n')
    assert rows(path, no_header=True, text="2", label="1")[:2] == [("one, or more of them", "a"), ("two", "b")]
    for options in ({}, {"text": "2", "label": "1"}):
        with pytest.raises(DataError, match="--no-header"):
            rows(path, **options)


def test_no_header_in_a_workbook_and_in_json_and_numbers_under_a_header(write, tmp_path):
    write_workbook(tmp_path / "a.xlsx", ROWS)
    for path in (tmp_path / "a.xlsx", write(json.dumps(ROWS), "a.json")):
        assert rows(path, no_header=True, text="1", label="2") == ROWS
    assert rows(write(TABLE), text="1", label="2") == ROWS


@pytest.mark.parametrize(
    "cells",
    [
        ['["b", "a"]', '["a"]', "[]"],
        ["['b' 'a']", "['a']", ""],
        ["('b', 'a')", "('a',)", "()"],
        ["[b, a]", "[a]", "[]"],
        ['["b", "a", "b"]', "a", "[]"],
    ],
)
def test_a_list_written_in_a_cell(write, cells):
    text = io.StringIO()
    csv.writer(text).writerows([("text", "label"), *zip("xyz", cells, strict=True)])
    assert rows(path := write(text.getvalue())) == [("x", ["a", "b"]), ("y", ["a"]), ("z", [])]
    assert "none applies: 1." in warnings(path)


@pytest.mark.parametrize("labels", [("[URGENT]", "[LOW]"), ("[0, 10]", "[10, 20]"), ("(a)", "(b)"), ("a/b", "a/c")])
def test_labels_that_only_look_like_lists_stay_whole(labels):
    table = [{"text": str(n), "label": labels[n % 2]} for n in range(4)]
    assert list(read_rows(table)) == table
    assert "--label-separator" not in warnings(table)


def test_a_list_of_marks_and_a_list_of_class_numbers():
    from datasets import ClassLabel, Dataset, Features, List, Value

    assert rows([{"text": "x", "labels": [1, 0, 1]}, {"text": "y", "labels": [0, 1, 0]}]) == [
        ("x", ["0", "2"]),
        ("y", ["1"]),
    ]
    features = Features({"text": Value("string"), "labels": List(ClassLabel(names=["joy", "fear", "calm"]))})
    table = Dataset.from_dict({"text": ["x", "y"], "labels": [[0, 2], [1]]}, features)
    assert rows(table) == [("x", ["calm", "joy"]), ("y", ["fear"])]


def test_a_plural_name_is_the_label_only_if_nothing_else_is():
    table = [{"text": text, "tags": [label, "c"]} for text, label in ROWS]
    assert rows(table)[0] == ("one", ["a", "c"])
    assert rows([row | {"category": label} for row, (_, label) in zip(table, ROWS, strict=True)]) == ROWS


def test_one_split_with_several_labels_decides_for_all():
    train = [{"text": text, "label": [label]} for text, label in ROWS]
    data = read_task({"train": train, "test": [{"text": "five", "label": ["a", "b"]}]})
    assert (data.kind, data.train["labels"][0].as_py()) == ("multilabel", ["a"])


def test_empty_lists_among_single_labels_are_refused_as_ambiguous():
    table = [{"text": text, "label": [label]} for text, label in ROWS] + [{"text": "five", "label": []}]
    with pytest.raises(DataError, match=r"--skip-bad-rows.*--label-separator ','"):
        read_task(table)
    assert rows(table, skip_bad_rows=True) == ROWS
    assert rows(table, label_separator=",")[-2:] == [("four", ["b"]), ("five", [])]


def test_a_column_for_each_label(write):
    one_each = write("id,text,a,b\n1,one,1,0\n2,two,0,1\n3,three,TRUE,\n4,four,0.0,1e0\n")
    assert rows(one_each) == ROWS
    assert rows(one_each, label="a", skip_bad_rows=True)[:2] == [("one", "1"), ("two", "0")]
    with pytest.raises(DataError, match="line 3: 'c' is neither 0 nor 1"):
        rows(write("text,a,b,c\none,1,0,1\ntwo,0,1,#N/A\nthree,1,1,0\nfour,0,0,1\n"))
    late = write("text,a,b\n" + "x,1,1\n" * 1000 + "y,2,0\n")
    with pytest.raises(DataError, match="line 1002: 'a' is neither 0 nor 1"):
        rows(late)


def studio_task(text, *annotations):
    return {"data": {"text": text}, "annotations": list(annotations)}


def chose(*choices, control="topic", **more):
    return {"result": [{"from_name": control, "type": "choices", "value": {"choices": choices}}], **more}


def test_label_studio_gives_what_was_accepted(write):
    tasks = [
        studio_task("one", chose("a"), chose("a")),
        studio_task("two", chose("a"), chose("b", ground_truth=True)),
        studio_task("skipped", chose("b", was_cancelled=True)),
        studio_task("new"),
        studio_task("three", chose("b", was_cancelled=True), chose("a")),
        studio_task("four", chose("b")),
    ]
    assert rows(write(json.dumps(tasks))) == rows(write(json.dumps(tasks)), label="topic") == ROWS
    assert "left out: 2." in warnings(write(json.dumps(tasks)))
    with pytest.raises(DataError, match="its annotations disagree"):
        rows([*tasks, studio_task("five", chose("a"), chose("b"))])
    with pytest.raises(DataError, match=r"'topic' and 'mood'\. Choose one with --label"):
        rows([*tasks, studio_task("five", chose("sad", control="mood"))])
    assert rows([*tasks, studio_task("five", chose("b", "a"))])[-1] == ("five", ["a", "b"])


def test_prodigy_gives_what_was_accepted(write):
    asked = [("one", "a", "accept"), ("one", "b", "accept"), ("two", "b", "accept"), ("two", "a", "reject")]
    path = write(lines(*({"text": t, "label": label, "answer": a} for t, label, a in [*asked, ("x", "a", "ignore")])))
    assert rows(path) == [("one", ["a", "b"]), ("two", ["b"])]
    chosen = [{"text": text, "accept": [label], "options": [], "answer": "accept"} for text, label in ROWS]
    chosen += [{"text": "x", "accept": [], "answer": "ignore"}, {"text": "y", "accept": ["a"], "answer": "reject"}]
    assert rows(chosen) == ROWS
    assert "1 ignored, 1 rejected" in warnings(chosen)
    assert rows([*chosen, {"text": "z", "accept": ["a"], "answer": "later"}]) == ROWS


def test_conversations():
    def chat(*turns):
        return {"messages": [{"role": role, "content": words} for role, words in turns]}

    first = chat(("system", "Be kind"), ("user", "hi"), ("assistant", [{"type": "text", "text": "hello"}]))
    second = chat(("system", "Be kind"), ("user", "a"), ("assistant", "b"), ("user", "c"), ("assistant", "d"))
    assert rows([first, second]) == [("hi", "hello"), ("user: a\nassistant: b\nuser: c", "d")]
    assert "same system message" in warnings([first, second])
    assert rows([first, chat(("user", "x"), ("assistant", "y"))])[0] == ("system: Be kind\nuser: hi", "hello")
    assert rows([{"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]}]) == [("q", "a")]
    with pytest.raises(DataError, match="row 2: it has no user's message with a reply"):
        rows([first, chat(("user", "alone"))])


def test_rasa_keeps_words_and_drops_markup(write):
    content = """nlu:
- intent: no
  examples: |
    - not to [Rome](city) or [Oslo]{"entity": "city"}
- synonym: city
  examples: |
    - town
- intent: "007"
  examples:
  - text: |
      Bond: James
    metadata: {a: b}
"""
    assert rows(write(content, "nlu.yml")) == [("not to Rome or Oslo", "no"), ("Bond: James", "007")]
    for broken, cause in (("nlu:\n- &a {intent: x}\n- *a\n", "aliases"), ("nlu:\n- intent: [\n", "not valid YAML")):
        with pytest.raises(DataError, match=cause):
            rows(write(broken, "nlu.yml"))


def test_fasttext_labels_may_stand_anywhere(write):
    assert rows(write("one __label__a\n\n__label__b\ttwo\n", "a.train")) == ROWS[:2]


def test_splits_as_keys_of_one_document(write):
    table = [{"text": text, "label": label} for text, label in ROWS]
    data = read_task(write(json.dumps({"train": table, "dev": table[:1], "test": table[:2], "oos": table}, indent=1)))
    assert data.counts == {"train": 4, "validation": 1, "test": 2}
    assert "left out: oos" in data.notes[0]


REVIEWS = {f"{split}/{label}/{text}.txt": text for split in ("train", "test") for text, label in ROWS}
REVIEWS |= {"train/unsup/0.txt": "x", "train/urls_a.txt": "x", "README": "x"}


@pytest.mark.parametrize("where", ["folder", "zip", "s3"])
def test_a_folder_for_each_label_within_each_split(where, write, tmp_path, request):
    if where == "zip":
        source = write(zipped({f"imdb/{name}": text for name, text in REVIEWS.items()}), "a.zip")
    elif where == "s3":
        source = request.getfixturevalue("bucket") + "/imdb"
        for name, text in REVIEWS.items():
            boto3.Session().client("s3").put_object(Bucket=source.split("/")[2], Key=f"imdb/{name}", Body=text)
    else:
        source = [write(text, f"imdb/{name}") for name, text in REVIEWS.items()][-1].parent
    data = read_task(source)
    assert sorted(tuple(row.values()) for row in data.train.to_pylist()) == sorted(ROWS)
    assert len(data.test) == 4 and "train/unsup/0.txt" in data.notes[0]


def test_a_zip_reads_as_its_folder_and_writes_nothing_by_its_own_paths(write, tmp_path):
    outside = tmp_path / "outside"
    files = {f"../..{outside}/{name}": TABLE for name in ("train.csv", "test.csv", "sample_submission.csv")}
    data = read_task(write(zipped(files | {"__MACOSX/._train.csv": "x"}), "a.zip"))
    assert (data.counts["test"], outside.exists()) == (4, False)
    assert rows(write(zipped({"train.csv.zip": zipped({"train.csv": TABLE}), "notes.pdf": "x"}), "b.zip")) == ROWS


def test_a_zip_has_the_limits_of_a_packed_file(write, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 10_000)
    with pytest.raises(DataError, match="unpacks to more than the limit"):
        rows(write(zipped({"train.csv": TABLE * 150, "test.csv": TABLE * 150}), "a.zip"))
    damaged = bytearray(zipped({"train.csv": TABLE * 9}))
    damaged[50] ^= 0xFF
    with pytest.raises(DataError, match="damaged or cut zip"):
        rows(write(bytes(damaged), "a.zip"))


def test_a_rival_for_the_label_is_named_until_one_is_chosen():
    table = pa.table(
        {"text": list("abcdefgh"), "label": list("01") * 4, "category": list("xy") * 4, "n": list("12") * 4}
    )
    assert "'label' was read as the label, but 'category' could" in warnings(table)
    assert "could be" not in warnings(table, label="label")


def test_a_model_is_not_blamed_for_texts_that_it_reads(tmp_path):
    new_stream(tmp_path / "a", family="gpt2")
    assert "multilingual" not in cli("-C", tmp_path / "a", "add", "t", LAYOUTS / "text_the_model_cannot_read.csv").err
    assert "multilingual" not in " ".join(new_stream(tmp_path / "b").add("t", LAYOUTS / "fasttext.txt").warnings)
