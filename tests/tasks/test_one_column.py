"""A file of one column, as pools and lists of labels are, loses no row to the search for its header."""

import csv
from pathlib import Path

import openpyxl
import pytest

from qtuning.errors import DataError
from qtuning.tasks.extras import read_names, read_pool
from qtuning.tasks.options import ReadOptions

PLAIN = ["Freeze my card now", "Where is it?", "It has expired", "I moved house", "Send a new one", "It is broken"]
AWKWARD = ["Will it cost, and when?", "Thanks, feedback", "Hi team,\n\nit is lost, sadly\nBest, Ann", "a; b | c"]


def save(path, cells):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for cell in cells:
            book.active.append([cell])
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([cell] for cell in cells)
    return str(path)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("header", [[], ["Ticket"], ["Ticket body"], ["text"]], ids=str)
@pytest.mark.parametrize("awkward", [*([one] for one in AWKWARD), AWKWARD[:3] * 4], ids=range(5))
def test_a_pool_keeps_every_text(tmp_path, suffix, header, awkward):
    texts = [*PLAIN[:3], *awkward, *PLAIN[3:]]
    assert read_pool(save(tmp_path / f"inbox.{suffix}", header + texts), ReadOptions())["text"].to_pylist() == texts


@pytest.mark.parametrize("first", ["カードをなくしました", "card stolen", "Help!", AWKWARD[0]])
def test_a_first_text_is_no_header(tmp_path, first):
    assert read_pool(save(tmp_path / "inbox.csv", [first, *PLAIN]), ReadOptions())["text"][0].as_py() == first


def test_the_sample_inbox_is_read_whole():
    assert len(read_pool(str(Path(__file__).parents[2] / "data/inbox.csv"), ReadOptions())) == 120


def test_texts_above_one_that_reads_like_a_header_are_not_dropped(tmp_path):
    (path := tmp_path / "inbox.csv").write_text("\n\n".join([*PLAIN[:3], "question", *PLAIN[3:]]))
    with pytest.raises(DataError, match="rows of the table stand above it"):
        read_pool(str(path), ReadOptions())


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("header", [[], ["Team"], ["label"]], ids=str)
def test_a_list_of_labels_keeps_every_name(tmp_path, suffix, header):
    names = ["billing", "cards", "refunds, chargebacks", "travel"]
    assert read_names(save(tmp_path / f"queues.{suffix}", header + names), ReadOptions())["label"].to_pylist() == names
