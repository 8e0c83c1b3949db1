import pytest

from qtuning.errors import DataError
from qtuning.tasks.columns import choose_roles
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.reader import read_task
from qtuning.tasks.report import check_task
from tests.tasks.tables import BODY, CSV, ROWS, refusal, rows


@pytest.mark.parametrize(
    ("columns", "options", "roles"),
    [
        ("idx sentence label", {}, "text=sentence label=label"),
        ("premise hypothesis label", {}, "text=premise text_pair=hypothesis label=label"),
        ("question1 question2 is_duplicate", {}, "text=question1 text_pair=question2 label=is_duplicate"),
        ("question sentence label", {}, "text=question text_pair=sentence label=label"),
        ("Text-Pair TEXT Label", {}, "text=TEXT text_pair=Text-Pair label=Label"),
        ("text comment label label_text", {}, "text=text label=label"),
        ("prompt completion", {}, "text=prompt target=completion"),
        ("instruction input output", {}, "text=instruction text_pair=input target=output"),
        ("text target category", {}, "text=text target=target"),
        ("text target", {"label": "target"}, "text=text label=target"),
        ("text label", {"target": "label"}, "text=text target=label"),
        ("Subject Details Team", {"text": "details", "label": "team"}, "text=Details label=Team"),
        ("text title label", {"text_pair": "title"}, "text=text text_pair=title label=label"),
        ("premise hypothesis label", {"text_pair": ""}, "text=premise label=label"),
        ("text label", {"label": ""}, "text=text"),
    ],
)
def test_roles(columns, options, roles):
    chosen = choose_roles("task", columns.split(), ReadOptions(**options))
    assert " ".join(f"{role}={column}" for role, column in chosen.items()) == roles


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ("body message label", {}, "'body' or 'message' could be the text"),
        ("text intent sentiment", {}, "'intent' or 'sentiment' could be the label"),
        ("text label target", {}, "'label' or 'target' could be the label or the target"),
        ("text Text label", {}, "'text' or 'Text' could be the text"),
        ("text label", {"label": "team"}, "there is no column 'team' for --label"),
        ("text label", {"text": "text", "label": "text"}, "two roles"),
    ],
)
def test_an_unclear_choice_lists_the_columns_and_the_options(columns, options, cause):
    with pytest.raises(DataError) as error:
        choose_roles("task", columns.split(), ReadOptions(**options))
    for part in (cause, ", ".join(map(repr, columns.split())), "--text", "--text-pair", "--label", "--target"):
        assert part in str(error.value)


def test_a_repeated_name_is_ambiguous_and_can_be_chosen(write):
    path = write("text,label,label\na,b,c\n")
    assert "'label' or 'label (column 3)'" in refusal(path)
    assert rows(path, label="label (column 3)") == [("a", "c")]


def test_a_target_column_makes_a_generation_task(write):
    data = read_task(write("text,target\n" + BODY))
    assert (data.kind, data.test.column_names) == ("generation", ["text", "target"])


@pytest.mark.parametrize("content", ["text\na\nb\n", ",text\n7,a\n3,b\n", "id,text,\nx1,a,\nx2,b,\n"])
def test_a_text_alone_or_with_row_ids_is_plain_text(write, content):
    data = read_task(write(content))
    assert (data.kind, data.train.column_names) == ("text", ["text"])
    assert "plain-text task" in check_task(data).warnings[0]


@pytest.mark.parametrize(
    "content",
    [
        "text,team\n" + BODY,
        "text,\n" + BODY,
        "text\n" + BODY,
        "text,team\na,\nb,\n",
        "id,text\n0,a\n1,b\n1,c\n",
        ",text\n0,a\n1,b\n1,c\n",
        '{"text": "a"}\n' * 1500 + '{"text": "b", "team": "c"}\n',
    ],
    ids=["odd name", "no name", "no header cell", "unfilled", "repeating id", "repeating index", "late key"],
)
def test_what_could_be_a_label_is_never_taken_for_plain_text(write, content):
    message = refusal(write(content))
    assert "Its columns are" in message
    assert "--label ''" in message


def test_plain_text_can_be_asked_for(write):
    assert rows(write(CSV), label="") == [(text,) for text, _ in ROWS]


def test_a_pair_column_with_no_values_is_no_pair(write):
    assert rows(write("text,label,text_pair\n" + BODY)) == ROWS


def test_one_row_may_lack_its_pair(write):
    path = write("text,text_pair,label\na,,x\nb,c,y\nd,e,y\n")
    assert rows(path)[:2] == [("a", "", "x"), ("b", "c", "y")]
    assert "The second text is empty in 1 of 3 rows." in check_task(read_task(path)).warnings
