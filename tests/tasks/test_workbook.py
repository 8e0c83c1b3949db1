from datetime import datetime

import pytest

from qtuning.tasks.reader import read_task
from tests.tasks.tables import ROWS, refusal, rows, workbook

TABLE = [("text", "label"), *ROWS]


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        ("007", "@", "007"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (-1, "General", "-1"),
        (2.0, "General", "2"),
        (0.5, "0%", "50%"),
        (True, "General", "TRUE"),
        (datetime(2024, 3, 1), "dd/mm/yyyy", "2024-03-01"),
    ],
)
def test_a_cell_is_read_as_shown(write, value, number_format, shown):
    def style(book):
        book.active["B2"].number_format = number_format

    assert rows(write(workbook(style, Tickets=[("text", "label"), ("a", value)]))) == [("a", shown)]


def test_the_table_is_found_behind_a_cover_and_under_a_title(write):
    path = write(workbook(Cover=[["Read me"]], Tickets=[["March"], [], *([None, *row] for row in TABLE)]))
    assert rows(path) == ROWS
    assert "the worksheet 'Cover' was left out" in read_task(path).notes[0]


def test_worksheets_named_after_splits_are_splits(write):
    data = read_task(write(workbook(Test=[TABLE[0], ("Lost parcel", "delivery")], Train=TABLE)))
    assert (len(data.train), len(data.test)) == (4, 1)


def test_two_tables_are_ambiguous_until_one_is_hidden(write):
    def hide(book):
        book["April"].sheet_state = "hidden"

    assert "'March', 'April'" in refusal(write(workbook(March=TABLE, April=TABLE[:2])))
    assert rows(write(workbook(hide, March=TABLE, April=TABLE[:2]))) == ROWS


def test_a_bad_row_has_the_number_that_excel_shows(write):
    assert "row 8: the label is empty" in refusal(write(workbook(Tickets=[[], *TABLE, [], ["a", None]])))
