"""Exports of labelling tools, databases and spreadsheets, each with its right rows or the reason to refuse it."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qtuning.errors import DataError
from qtuning.tasks.additions import read_additions
from qtuning.tasks.joined import refuse_joined_labels
from qtuning.tasks.options import Inherited, ReadOptions
from qtuning.tasks.reader import read_task
from tests.streams import cli
from tests.tasks.tables import BODY, CSV, RECORDS, ROWS, refusal, rows, workbook

EXPORTS = Path(__file__).parent / "inputs" / "exports"
CASES = json.loads((EXPORTS / "expected.json").read_text(encoding="utf-8"))


def as_csv(*table):
    text = io.StringIO()
    csv.writer(text).writerows(table)
    return text.getvalue()


@pytest.fixture
def column(write):
    """Writes a CSV file with these label cells."""
    return lambda *cells, name="label": write(as_csv(("text", name), *((f"t{n}", c) for n, c in enumerate(cells))))


def labels(source, **options):
    return [row[-1] for row in rows(source, **options)]


def records(*cells, name="label"):
    return [{"text": f"t{number}", name: cell} for number, cell in enumerate(cells)]


@pytest.mark.parametrize("name", CASES)
def test_each_export_reads_as_expected(name):
    case = CASES[name]
    arguments = "check", EXPORTS / name, *case.get("options", ())
    if "rows" not in case:
        run = cli(*arguments)
        assert run.code == (0 if "warns" in case else 2)
        assert case.get("warns", case.get("refused", case.get("refused_or_asks"))) in run.err
        return
    run = cli(*arguments, "--rows")
    if "encoding" in case:
        assert "--encoding" in run.err if run.code else list(map(json.loads, run.out.splitlines())) == case["rows"]
        run = cli(*arguments, "--rows", "--encoding", case["encoding"])
    assert list(map(json.loads, run.out.splitlines())) == case["rows"]


@pytest.mark.parametrize("kind", [bool, int, float])
@pytest.mark.parametrize("spelled", [str, json.dumps, lambda marks: str(np.array(marks)), lambda m: str(tuple(m))])
def test_marks_are_read_by_their_places(column, kind, spelled):
    marks = [list(map(kind, row)) for row in ([1, 0, 1], [0, 1, 0], [0, 0, 0])]
    assert labels(column(*map(spelled, marks))) == labels(records(*marks)) == [["0", "2"], ["1"], []]


def test_two_marks_need_to_be_booleans_or_floats_or_named_as_lists(column):
    assert labels(records([True, False], [False, True])) == labels(column("[1. 0.]", "[0. 1.]")) == ["0", "1"]
    assert "--label-separator" in refusal(column("[1, 0]", "[0, 1]"))
    assert labels(column("[1, 0]", "[0, 1]"), label_separator=",") == ["0", "1"]


def test_only_marks_that_are_filled_in_say_that_no_label_applies(column):
    assert "line 3: the labels are missing" in refusal(column("[1, 0, 1]", ""))
    cats = [{"a": 1, "b": 0}, {"a": 0, "b": 1}]
    assert labels(records(*cats, {"a": 0, "b": 0}, name="cats")) == [["a"], ["b"], []]
    assert "may not be labelled yet" in refusal(records(*cats, {"a": None, "b": 0}, name="cats"))


def test_one_appended_row_of_marks_is_read_by_its_places():
    more, _ = read_additions(records([0, 0, 1]), Inherited(several=True, appending=True), None)
    assert more.train["labels"].to_pylist() == [["2"]]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (([1, 0, 1], [0, 1, 0], [1, 0]), "row 3: its labels are not 3 marks"),
        (([1, 0, 1], [0, 1, 0], [1, -1, 0]), "row 3: its labels are not 3 marks"),
        (([0.2, 0.8], [0.9, 0.1]), "row 1: it holds a list of scores"),
        (([0, 3, 0, 2], [5, 0, 0, 0]), "row 1: it holds a list of scores"),
        (({"a": 0.7, "b": 0.3}, {"a": 0, "b": 1}), "row 1: it holds an object whose values are not all 0 or 1"),
    ],
)
def test_numbers_that_are_not_marks_do_not_become_labels(cells, cause):
    assert cause in refusal(records(*cells))


@pytest.mark.parametrize(
    "cells",
    [
        ('{a,"b c"}', "{a}", "{}"),
        ("{a, b c}", "{a,NULL}", "{}"),
        ('{"choices": ["a", "b c"]}', "a", "[]"),
        ("{'choices': ['a', 'b c']}", "a", "[]"),
        ('[{"taxonomy": [["a"], ["b c"]]}]', '[{"taxonomy": [["a"]]}]', "[]"),
        ("{'a': 1.0, 'b c': 1.0}", '{"a": true, "b c": false}', '{"a": 0, "b c": 0}'),
    ],
)
def test_lists_as_tools_write_them_in_a_cell(column, cells):
    assert labels(column(*cells)) == [["a", "b c"], ["a"], []]


@pytest.mark.parametrize("late", [{"choices": ["a", "b"]}, ["a", "b"], '["a", "b"]'])
def test_the_first_row_with_several_labels_may_come_late(late):
    assert labels(records(*["a", "b"] * 600, late))[-2:] == [["b"], ["a", "b"]]


def test_a_label_that_is_given_twice_is_one_label():
    assert labels(records(["a", "a"], ["b", "b"])) == ["a", "b"]


@pytest.mark.parametrize(
    "label",
    [
        '{"id": 3, "name": "a"}x',
        '[{"start": 0, "end": 4, "labels": ["a"]}]',
        "[[0, 4, 'a']]",
        "['a', 'b', ...",
        "[0. 1. ... 0.]",
        "{a=1, b=0}",
        "{{a,b},{c,d}}",
        'c("a", "b")',
        "array(['a', 'b'], dtype=object)",
        "tensor([1, 0])",
        "Label(id=3)",
        "WrappedArray(a, b)",
        'a:1:{i:0;s:1:"a";}',
        "b'billing'",
        "[object Object]",
        "System.String[]",
        "<tag>a</tag>",
    ],
)
def test_a_label_that_looks_serialised_is_refused_unless_taken_as_written(column, label):
    path = column(*["a", "b"] * 2, label)
    assert "line 6: the label" in refusal(path) and "--label-separator ''" in refusal(path)
    assert labels(path, label_separator="")[-1] == label


@pytest.mark.parametrize(
    "names",
    [
        ("Refund (partial, or full)", "Other(misc)"),
        ("(0, 10]", "(10, 20]"),
        ("[0.5, 1.0)", "[1.0, 1.5)"),
        ("[18-25]", "[26-40]"),
        ("[0, 10]", "[10, inf]"),
        ("[don't know]", "[type: bug]"),
        ("{name}", "<unk>"),
        ("[UI] crash", "f(x)"),
    ],
)
def test_brackets_alone_do_not_make_a_label_a_structure(column, names):
    assert labels(column(*names)) == list(names)


@pytest.mark.parametrize("row", [("a", "#N/A"), ("#NAME?", "billing"), ("a", "#WERT!")])
def test_a_spreadsheet_s_error_is_a_bad_row(write, row):
    table = [("text", "label"), *ROWS, row]
    for path in (write(as_csv(*table)), write(workbook(Tickets=table), "a.xlsx")):
        assert " 6: the " in refusal(path) and "error of a spreadsheet's formula" in refusal(path)
        assert rows(path, skip_bad_rows=True) == ROWS
    assert "#N/A" in refusal(write("text,label\na,b/c\nd,#N/A\n"), label_separator="/")


def test_a_merged_cell_fills_its_rows_and_no_others(write):
    def merge(book):
        for cells in ("A1:B1", "A2:A3", "B2:B3", "B4:B5", "B6:B8"):
            book.active.merge_cells(cells)

    table = [["March"], ("text", "label"), (), *ROWS, (), ("Alone", None)]
    path = write(workbook(merge, Tickets=table))
    assert "row 9: the label is empty" in refusal(path)
    assert rows(path, skip_bad_rows=True) == ROWS


@pytest.mark.parametrize(
    "line",
    [
        "__label__a, __label__b x, y",
        "__label__a,__label__b x, y",
        "__label__a , __label__b , x, y",
        "x, y,__label__a __label__b",
    ],
)
def test_commas_beside_fasttext_labels(write, line):
    assert rows(write(f"{line}\n__label__b z\n", "a.txt"))[0] == ("x, y", ["a", "b"])


def test_a_comma_inside_a_fasttext_label_needs_the_option(write):
    path = write("__label__a,b x\n__label__b z\n", "a.txt")
    assert "line 1: a label has a comma" in refusal(path)
    assert (labels(path, label_separator=",")[0], labels(path, label_separator="")[0]) == (["a", "b"], "a,b")


def argilla(text, *responses):
    values, statuses = map(list, zip(*responses, strict=True)) if responses else (None, None)
    return {"text": text, "topic.responses": values, "topic.responses.status": statuses}


def test_argilla_counts_only_submitted_responses(write):
    table = [
        argilla("one", ("a", "submitted"), ("a", "submitted")),
        argilla("two", ("a", "discarded"), ("b", "submitted"), ("c", "draft")),
        argilla("dropped", ("a", "discarded")),
        argilla("new"),
    ]
    for source in (table, write(pd.DataFrame(table).to_csv())):
        for options in ({}, {"label": "topic"}, {"label": "topic.responses"}):
            assert rows(source, **options) == [("one", "a"), ("two", "b")]
    assert "left out: 2." in " ".join(read_task({"train": table, "test": [argilla("x", ("a", "submitted"))]}).notes)
    assert "row 5: its responses disagree" in refusal([*table, argilla("x", ("a", "submitted"), ("b", "submitted"))])
    assert labels([argilla("x", (["a", "b"], "submitted"), (["b", "a"], "submitted"))]) == [["a", "b"]]
    assert "'topic' and 'mood'. Choose" in refusal([row | {"mood.responses": ["sad"]} for row in table])


def test_argilla_s_nested_export_gives_completed_records():
    def record(text, label, status="completed"):
        return {"fields": {"text": text}, "responses": {"label": [{"value": label, "user_id": "u"}]}, "status": status}

    assert rows([record("draft", "billing", "pending"), *(record(*row) for row in ROWS)]) == ROWS


@pytest.mark.parametrize(
    ("names", "under"),
    [
        (("ResponseId", "Status"), [("Response ID", "Response Type", "What went wrong?", "Topic?")]),
        (("V1", "V2"), [("ResponseID", "ResponseSet", "What went wrong?", "Topic?")]),
        (("id", "Status"), [("a", "b", "What went wrong?", "Topic?"), ['{"ImportId":"QID1"}'] * 4]),
        (("Respondent ID", "Collector ID"), [("", "", "Open-Ended Response", "Response")]),
    ],
)
def test_a_survey_s_further_header_rows_are_left_out(write, names, under):
    table = [(*names, "Q1", "Q2"), *under, *(("R_1", "0", *row) for row in ROWS)]
    for path in (write(as_csv(*table)), write(workbook(Survey=table), "a.xlsx")):
        assert rows(path, text="Q1", label="Q2") == ROWS


def test_repeated_columns_are_joined_under_a_plural_or_a_chosen_name(write):
    path = write("text,Labels,Team,Labels,Team\nx,a,c,b,\ny,,d,a,e\nz,,c,,\n")
    assert labels(path) == [["a", "b"], ["a"], []]
    assert labels(pd.read_csv(path)) == [["a", "b"], ["a"], []]
    assert labels(path, label="Team") == [["c"], ["d", "e"], ["c"]]
    assert "could be the label" in refusal(write("text,label,label\nx,a,b\n"))


def test_rasa_s_json_has_other_lists_beside_its_examples(write):
    examples = [{"text": text, "intent": label, "entities": []} for text, label in ROWS]
    document = {"rasa_nlu_data": {"regex_features": [{"name": "zip"}], "common_examples": examples}}
    assert rows(write(json.dumps(document))) == ROWS


@pytest.mark.parametrize(("mark", "name"), [("#", "label"), (";", "label"), (" ", "Tags")])
def test_labels_that_look_joined_are_not_learned_until_the_user_decides(column, mark, name):
    path = column(*["a", "b", f"a{mark}c", f"b{mark}c"] * 2, name=name)
    with pytest.raises(DataError, match=f"--label-separator '{mark}'"):
        refuse_joined_labels(read_task(path), ReadOptions())
    for options, kind in (
        (ReadOptions(label_separator=mark), "multilabel"),
        (ReadOptions(label_separator=""), "classification"),
    ):
        refuse_joined_labels(data := read_task(path, options), options)
        assert data.kind == kind


def test_names_of_several_words_are_not_joined_labels(column):
    assert not read_task(column(*["good", "bad", "very good", "very bad"] * 2)).notes


def test_an_appended_label_that_joins_known_ones_is_refused(write):
    task = read_task(write(CSV))
    with pytest.raises(DataError, match="--label-separator ';'"):
        read_additions(records("billing; delivery"), Inherited(appending=True), task)


def test_blank_cells_at_the_end_are_rows_that_are_not_labelled_yet(column):
    assert labels(column("a;b", "", "a", ""), label_separator=";") == [["a", "b"], [], ["a"], []]
    unfinished = column("a;b", "a", *[""] * 20)
    assert "line 4: the labels are missing" in refusal(unfinished, label_separator=";")


def test_a_split_column_keeps_test_rows_out_of_training(write):
    marked = [row | {"Split": split} for row, split in zip(RECORDS, ("train", "TEST", "", "dev"), strict=True)]
    for data in (read_task(marked), read_additions(marked, ReadOptions(), None)[0]):
        assert [table.to_pylist() for table in data.splits.values()] == [RECORDS[::2], RECORDS[3:], RECORDS[1:2]]
    assert "'holdout', which is not train" in refusal([*marked, RECORDS[0] | {"Split": "holdout"}])
    for other in ("test", "fold 1"):
        assert read_task([row | {"split": other} for row in RECORDS]).counts["train"] == 4


def test_rows_above_the_header_are_not_taken_for_a_title(write):
    assert "line 3 looks like the header" in refusal(write("Lost,delivery\nSlow,delivery\n" + CSV))


def test_a_worksheet_that_continues_the_table_is_not_left_out(write):
    table, more = [("text", "label"), *ROWS], [("Lost", "delivery"), ("Slow", "delivery")]
    assert "'More' seems to hold more rows" in refusal(write(workbook(Tickets=table, More=more)))
    meanings = [("Where it is", "delivery"), ("What it costs", "billing")]
    assert rows(write(workbook(Tickets=table, Meanings=meanings))) == ROWS


def test_a_file_beside_the_splits_is_left_out_only_if_it_adds_no_row(write):
    folder = write(CSV, "task/train.csv").parent
    write(CSV, "task/all.csv")
    write("text,label\nNot labelled,\n", "task/next.csv")
    assert "all.csv, next.csv named no split" in read_task(folder).notes[0]
    write("text,label\n" + BODY + "Lost,delivery\n", "task/march.csv")
    assert "march.csv has rows that the other files lack" in refusal(folder)


@pytest.mark.parametrize("stray", ["billing/scan.pdf", "billing/2024/9.txt"])
def test_a_file_in_a_label_s_folder_is_read_or_is_a_bad_row(write, tmp_path, stray):
    for number, (text, label) in enumerate(ROWS):
        write(text, f"task/{label}/licence_{number}.txt")
    for name in ("billing/.DS_Store", "billing/Thumbs.db", "billing/README.md"):
        write("x", f"task/{name}")
    assert sorted(rows(tmp_path / "task")) == sorted(ROWS)
    write("x", f"task/{stray}")
    assert f"{stray} is not a text file" in refusal(tmp_path / "task")
