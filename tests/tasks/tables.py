"""Small tables, and ways to read and write them, that the reader's tests share."""

import io

import openpyxl
import pytest

from qtuning.errors import DataError
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.reader import read_rows, read_task

ROWS = [("Late again", "delivery"), ("Wrong door", "delivery"), ("Billed twice", "billing"), ("No refund", "billing")]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
BODY = "".join(f"{text},{label}\n" for text, label in ROWS)
CSV = "text,label\n" + BODY


def rows(source, **options):
    """The values as read, also of a table that has too few labels to learn from."""
    read = []
    try:
        for row in read_rows(source, ReadOptions(**options)):
            read.append(tuple(row.values()))
    except DataError as error:
        if "only one label" not in str(error):
            raise
    return read


def refusal(source, **options):
    with pytest.raises(DataError) as error:
        read_task(source, ReadOptions(**options))
    return str(error.value)


def workbook(edit=None, **pages):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, cells in pages.items():
        page = book.create_sheet(title)
        for row in cells:
            page.append(row)
    if edit:
        edit(book)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()
