import pytest

from qtuning.tasks.options import ReadOptions
from qtuning.tasks.reader import read_task
from tests.tasks.tables import BODY, CSV, ROWS, refusal, rows


@pytest.mark.parametrize(
    "content",
    [
        CSV.replace(",", ", "),
        CSV.replace("\n", ",\n") + ",,\n,,\n",
        CSV.replace("Wrong", "   \n\nWrong"),
        "Exported by,Ann\nRows,4\n" + CSV,
        "Review,\n" + CSV,
        "Message,Result\n" + CSV,
        "\n\n" + CSV.replace("delivery", " delivery "),
        'text;label;"Notes, if any"\n' + BODY.replace(",", ";"),
        "text;label;Notes, if any\n" + BODY.replace(",", ";"),
        "Agent's note\ttext\tlabel\tClient's note\n" + "".join(f"a\t{text}\t{label}\tb\n" for text, label in ROWS),
        'text,label,"Notes\n(optional)"\n' + BODY,
        '"Ticket\nnumber",text,label\n' + "".join(f"1,{text},{label}\n" for text, label in ROWS),
    ],
)
def test_an_untidy_file_reads_like_a_clean_one(write, content):
    assert rows(write(content)) == ROWS


@pytest.mark.parametrize(
    ("encoding", "table"),
    [
        ("cp1252", [("I don\u2019t see the €5 voucher", "billing"), ("Señor Müller never got it", "delivery")]),
        ("cp1250", [("Paczka nie dotarła", "dostawa"), ("Zapłaciłem dwa razy, proszę o zwrot", "płatność")]),
        ("cp1251", [("Посылка не пришла", "доставка"), ("Дважды списали деньги", "оплата")]),
        ("cp932", [("荷物が届きません", "配送"), ("二重に請求されました", "請求")]),
        ("utf-16-le", ROWS),
    ],
)
def test_encodings_without_a_byte_order_mark(write, encoding, table):
    assert rows(write("".join(f"{a};{b}\r\n" for a, b in [("text", "label"), *table]).encode(encoding))) == table


def test_an_encoding_that_had_to_be_inferred_is_reported(write):
    notes = read_task(write((CSV + "The café is closed,billing\n").encode("cp1252"))).notes
    assert "was read as Windows-1252" in notes[0]


def test_a_text_keeps_its_spaces_and_a_label_does_not(write):
    assert rows(write("text,label\n  one ,cafe\u0301 \n")) == [("  one ", "café")]


def test_a_tsv_without_quoting_keeps_its_quotes(write):
    assert rows(write('text\tlabel\n"Soon" they said\ta\nA 5" nail\tb\n')) == [
        ('"Soon" they said', "a"),
        ('A 5" nail', "b"),
    ]


def test_commas_in_a_single_column_are_text(write):
    assert rows(write('text\nLate, again\n"Two\nlines"\n')) == [("Late, again",), ("Two\nlines",)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Late, again,delivery", "it has more fields than the header's 2"),
        ('"The box was open,delivery', "a quote opens here and is never closed"),
        ('"He said \\"no\\"",delivery', "text follows a closing quote"),
        ("No label,", "the label is empty"),
        ("No label", "the label is empty"),
        (" ,billing", "the text is empty"),
        ("text,label", "it repeats the header"),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_can_be_skipped_alone(write, line, cause):
    path = write(f'Export\n\ntext,label\n"Two\nlines",billing\n{line}\n{BODY}"Late, again",delivery\n')
    assert refusal(path).startswith(f"{path}, line 6: {cause}. ")
    assert refusal(path).endswith("or pass --skip-bad-rows.")
    assert rows(path, skip_bad_rows=True) == [("Two\nlines", "billing"), *ROWS, ("Late, again", "delivery")]
    assert read_task(path, ReadOptions(skip_bad_rows=True)).skipped == 1


def test_an_unquoted_separator_is_noticed_beside_an_empty_last_column(write):
    assert "line 2: it has more fields" in refusal(write("text,label,\nLate, again,delivery,\n"))


def test_a_value_that_looks_like_a_column_name_is_not_a_header(write):
    assert "Its columns are 'subject', 'kind'." in refusal(write("subject,kind\nWhere is it,question\nNice,praise\n"))


def test_a_text_that_looks_like_a_header_is_a_text(write):
    assert rows(write("text\nFirst\nquestion, answer\nLast\n")) == [("First",), ("question, answer",), ("Last",)]


def test_a_txt_file_without_a_header_has_one_text_a_line(write):
    assert rows(write('"Late", again\n\nWrong door\n', "notes.txt")) == [('"Late", again',), ("Wrong door",)]


@pytest.mark.parametrize("line", ["{}\t{}\n", "{},{}\n"])
def test_a_txt_file_that_may_hold_labels_is_not_plain_text(write, line):
    assert "--text" in refusal(write("".join(line.format(*row) for row in ROWS), "notes.txt"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"text,label\n,\n", "a header and no rows"),
        (bytes(range(256)), "binary data"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "old .xls workbook"),
        (b"\x1f\x8b\x08\x00", "damaged or cut gzip"),
        (b"PAR1 and no more", "damaged or cut short"),
        (b"PK\x03\x04 and no more", "damaged or cut zip"),
    ],
)
def test_a_file_without_a_table_says_why(write, content, cause):
    assert cause in refusal(write(content))
