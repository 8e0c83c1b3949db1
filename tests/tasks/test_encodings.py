"""A file is read in its own encoding or refused, and a task's encoding never garbles a later file."""

import pytest

from qtuning.errors import DataError
from qtuning.tasks.formats import decoding
from qtuning.tasks.options import Inherited, ReadOptions
from qtuning.tasks.reader import read_rows
from tests.tasks.tables import BODY, CSV, refusal, rows

CAPITALS = "ЛАМПА МИГАЕТ"
GERMAN = "Ich möchte die Gebühr für das Gerät zurück, können Sie das prüfen und die Bestellung ändern"


def table(*texts):
    return CSV + "".join(f'"{text}",billing\n' for text in texts)


def last_text(path, options):
    return list(read_rows(path, options))[-1]["text"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "I paid £5 for the card and it is still not here"),
        ("cp1252", GERMAN),
        ("cp1254", "Siparişim hâlâ gelmedi, ücretin iadesini istiyorum ve çok üzgünüm"),
        ("cp1253", "Δέμα δεν έφτασε ποτέ και θέλω τα χρήματά μου"),
        ("gbk", "包裹一直没有送到我想要申请退款"),
        ("cp949", "택배가 아직 도착하지 않았습니다"),
        ("iso2022_jp", "荷物が届きません"),
        ("utf-16", GERMAN),
    ],
)
def test_letters_that_come_late_in_a_file_decide_its_encoding(write, encoding, text):
    assert rows(write((CSV + BODY * 300 + f'"{text}",billing\n').encode(encoding)))[-1][0] == text


@pytest.mark.parametrize("encoding", ["mac_roman", "cp850"])
def test_one_line_in_a_rare_encoding_is_refused_with_its_likely_readings(write, encoding):
    path = write(table(GERMAN).encode(encoding))
    assert GERMAN[:30] in refusal(path) and "--encoding" in refusal(path)
    assert rows(path, encoding=encoding)[-1][0] == GERMAN


def test_the_whole_file_is_searched_for_such_letters(write, monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", 64)
    for encoding in ("utf-8", "cp1252"):
        assert rows(write(table(GERMAN).encode(encoding)))[-1][0] == GERMAN


@pytest.mark.parametrize("options", [{}, {"encoding": "cp1252"}])
def test_a_stray_byte_in_utf8_spoils_only_its_row(write, options):
    path = write(table(GERMAN).encode() + b"It doesn\x92t start,billing\n")
    assert "line 7: the text holds a broken character" in refusal(path, **options)
    assert rows(path, skip_bad_rows=True, **options)[-1][0] == GERMAN


def test_files_of_two_encodings_that_were_joined_are_refused(write):
    assert "mixes lines in UTF-8" in refusal(write(table(*[GERMAN] * 5).encode("cp1252") + "café,billing\n".encode()))


@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_a_name_that_is_no_encoding_is_refused(write, name):
    assert f"{name!r} is not an encoding" in refusal(write(CSV), encoding=name)


@pytest.mark.parametrize("options", [ReadOptions(encoding="cp1251"), Inherited(task_encoding="cp1251")])
@pytest.mark.parametrize("encoding", ["cp1251", "utf-8", "utf-8-sig", "utf-16"])
def test_a_named_encoding_settles_a_doubt_and_leaves_unicode_alone(write, options, encoding):
    assert last_text(write(table(CAPITALS).encode(encoding)), options) == CAPITALS


def test_a_remembered_encoding_is_not_forced_on_a_file_in_another(write):
    with pytest.raises(DataError, match=r"does not look like mac-roman.*--encoding"):
        last_text(write(table(GERMAN).encode("cp1252")), Inherited(task_encoding="mac_roman"))


def test_the_files_of_label_folders_are_judged_together(write, tmp_path):
    for number, encoding in enumerate(["cp1251", "cp1251", "utf-8", "utf-16"]):
        write(CAPITALS.encode(encoding), f"task/{'ab'[number % 2]}/{number}.txt")
    assert "--encoding" in refusal(tmp_path / "task", skip_bad_rows=True)
    assert {text for text, _ in rows(tmp_path / "task", encoding="cp1251")} == {CAPITALS}
