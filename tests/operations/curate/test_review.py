import csv
import json

import openpyxl
import pytest

from qtuning.errors import InputError
from qtuning.readouts.encoder import classifier
from qtuning.records import RowChanges
from tests.streams import cli, drain, new_stream
from tests.tiny import tiny_generation, tiny_task, tiny_text

AWKWARD = [
    "=cat",
    "-1",
    "- red",
    "'=cat",
    "''+one",
    "'tis",
    "@dog",
    "\tfish",
    'a "b",\r\nc',
    "007",
    "x_x000D_\x01",
    "é 配送",
]


@pytest.fixture
def noisy(stream):
    """Two training labels and one test label are wrong."""
    train, test = tiny_task(60).to_pylist(), tiny_task(15, 1).to_pylist()
    wrong = [train[0], train[4], test[2]]
    for row, label in zip(wrong, ("animal", "number", "colour"), strict=True):
        row["label"] = label
    stream.add("a", {"train": [*train, train[0]], "test": test})
    drain(stream)
    return stream, wrong


def test_it_lists_wrong_test_rows_and_suspect_labels_and_the_edited_file_mends_them(noisy, tmp_path):
    stream, wrong = noisy
    found = stream.review("a", output=tmp_path / "review.csv")
    assert {(row.text, row.label, row.predicted, row.why) for row in found[:3]} == {
        (wrong[0]["text"], "animal", "number", "suspect"),
        (wrong[1]["text"], "number", "colour", "suspect"),
        (wrong[2]["text"], "colour", "animal", "wrong"),
    }
    assert sum(row.why == "wrong" for row in found) == round(15 * (1 - stream.evaluate().average))
    assert stream.review("a", limit=2) == found[:2]
    assert not stream.add("a", tmp_path / "review.csv", append=True).queued

    with (tmp_path / "review.csv").open(newline="") as file:
        header, *lines = csv.reader(file)
    assert header == ["text", "label", "predicted", "why"]
    with (tmp_path / "review.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([header, *([text, new, new, why] for text, _, new, why in lines[:3])])
    assert stream.add("a", tmp_path / "review.csv", append=True).changes == RowChanges(corrected=4)
    drain(stream)
    assert not {row["text"] for row in wrong} & {row.text for row in stream.review("a")}


def test_a_large_task_is_judged_in_parts(noisy, monkeypatch):
    monkeypatch.setattr("qtuning.training.suspects.JUDGED_TOGETHER", 30)
    stream, wrong = noisy
    assert {row["text"] for row in wrong} <= {row.text for row in stream.review("a")}


def test_rows_to_label_next_are_new_distinct_and_come_first(noisy):
    stream, read = noisy[0], []
    fresh = tiny_task(300, 7)["text"].to_pylist()
    pool = [{"text": text} for text in (*fresh, *map(str.upper, fresh), "", *(r["text"] for r in stream.rows("a")))]
    found = stream.review("a", pool, limit=10, progress=read.append)
    assert {(row.why, row.label) for row in found} == {("next", None)} and read == [256, 512, len(pool)]
    assert len({row.text.lower() for row in found} & set(fresh)) == 10
    assert {row.text.lower() for row in stream.review("a", pool[::-1], limit=10)} == {row.text.lower() for row in found}
    assert [row.why for row in stream.review("a", pool)][19:21] in (["next", "wrong"], ["next", "suspect"])


def test_the_picks_are_the_texts_whose_two_likeliest_labels_are_closest(noisy):
    texts = ["cat dog horse", "red cat", "one two three", "blue green white", "five bird"]
    assert {row.text for row in noisy[0].review("a", [{"text": text} for text in texts], limit=2)} == {
        "red cat",
        "five bird",
    }


@pytest.mark.parametrize("name", ["r.csv", "r.tsv", "r.xlsx", "r.jsonl", "r.parquet"])
def test_awkward_texts_and_labels_come_back_as_they_went(stream, tmp_path, name):
    rows = [{"text": text, "label": ["+1", "-1", "'-"][number % 3]} for number, text in enumerate(AWKWARD)]
    stream.add("a", {"train": rows[:9], "test": rows[9:]})
    drain(stream)
    assert [row | {"split": ""} for row in stream.rows("a", output=tmp_path / name)] == [
        r | {"split": ""} for r in rows
    ]
    assert not stream.add("a", tmp_path / name, append=True).queued
    stream.add("b", tiny_task())
    stream.add("b", tmp_path / name, append=True)
    drain(stream)
    assert all(row in [{"text": r["text"], "label": r["label"]} for r in stream.rows("b")] for row in rows)


def test_a_spreadsheet_runs_no_cell_and_a_users_own_apostrophe_stays(stream, tmp_path):
    stream.add("a", {"train": [*tiny_task().to_pylist(), {"text": "'-x", "label": "animal"}], "test": tiny_task(3, 1)})
    drain(stream)
    for name in ("r.csv", "r.xlsx"):
        stream.review("a", [{"text": "=1+1"}], limit=1, output=tmp_path / name)
    assert (tmp_path / "r.csv").read_text().splitlines()[1].startswith("'=1+1,,")
    cell = openpyxl.load_workbook(tmp_path / "r.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    (tmp_path / "own.csv").write_text("text,label\n'-x,colour\n")
    assert stream.add("a", tmp_path / "own.csv", append=True).changes == RowChanges(corrected=1)


@pytest.mark.parametrize(
    ("table", "whys", "said"),
    [
        (tiny_task(), {"next", "wrong"}, ["no head"]),
        (tiny_generation(), {"next", "wrong"}, ["at random", "no head"]),
        (tiny_text(), {"next"}, ["at random", "no row can be wrong"]),
    ],
    ids=["label", "target", "text"],
)
def test_a_generative_model_gives_what_it_can_and_says_what_it_cannot(tmp_path, shortcuts, table, whys, said):
    stream, warnings = new_stream(tmp_path, family="t5"), []
    stream.add("a", table)
    drain(stream)
    found = stream.review("a", tiny_text(5, 9), output=tmp_path / "review.csv", on_warning=warnings.append)
    assert {row.why for row in found} == whys
    assert all(part in warning for part, warning in zip(said, warnings, strict=True))
    assert stream.add("a", tmp_path / "review.csv", append=True).unlabelled == 5 * (len(whys) - 1)


def test_the_commands(noisy, tmp_path):
    stream, wrong = noisy

    def run(*arguments):
        return cli("-C", tmp_path / "workspace", *arguments)

    assert [json.loads(line) for line in run("rows", "a").out.splitlines()] == stream.rows("a")
    assert {"text", "label", "predicted", "why"} <= run("review", "a", "--json").json[0].keys()
    assert wrong[0]["text"] in run("review", "a").out
    assert [run(*line.split()).code for line in ("rows a --at 0", "review a --text x", "rows a -o rows.doc")] == [2] * 3
    with pytest.raises(InputError, match="single texts"):
        stream.review("a", tiny_task(pairs=True))


@pytest.mark.parametrize("label_words", [True, False])
def test_suspects_are_judged_with_the_labels_names_only_if_the_task_was(stream, label_words, monkeypatch):
    stream.add("a", tiny_task(), settings={"readout.label_words": label_words})
    drain(stream)
    names, fit = [], classifier.fit_folds
    monkeypatch.setattr(classifier, "fit_folds", lambda data: names.append(len(data.label_words)) or fit(data))
    stream.review("a")
    assert names == [3 if label_words else 0]
