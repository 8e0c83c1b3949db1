"""The gate at its defaults, scores without twins, and files that must not be written over."""

import stat

import pyarrow as pa
import pytest

from qtuning import InputError
from qtuning.tasks.outputs import write_rows
from qtuning.tasks.twins import twin_keys
from tests.streams import cli, drain, workspace_of
from tests.tiny import tiny_task

TRAIN, TEST = tiny_task(60).to_pylist(), tiny_task(45, 1).to_pylist()
NEXT = {"animal": "colour", "colour": "number", "number": "animal"}
WRONG = [row | {"label": NEXT[row["label"]]} for row in TRAIN]


@pytest.fixture
def taught(stream):
    stream.add("a", {"train": TRAIN, "test": TEST})
    drain(stream)
    return stream


def test_a_conclusively_worse_version_is_held_until_someone_forces_it(taught, monkeypatch):
    taught.add("a", WRONG, append=True)
    (held,) = drain(taught)
    assert held.kind == "hold" and "on the same 45 rows" in held.reason and "plain retry would meet" in held.reason
    assert "`qtuning retry a --force --reason WHY`" in held.reason and "`qtuning discard a`" in held.reason
    taught.retry("a")
    assert drain(taught)[0].kind == "hold"
    monkeypatch.setenv("QTUNING_ACTOR", "on-call")
    assert cli("-C", (root := workspace_of(taught).root), "retry", "a", "--force", "--reason", "new teams").code == 0
    monkeypatch.setenv("QTUNING_ACTOR", "worker")
    assert drain(taught)[0].forced.by == "on-call"
    entry = taught.log()[-1]
    assert "forced by on-call over the gate: It scored" in entry.summary and entry.reason == "new teams"
    assert "by on-call (new teams)" in cli("-C", root, "show").out
    taught.rollback(1)
    taught.retry("a")
    assert drain(taught)[0].kind == "hold"


def test_replace_lets_labels_go_but_not_the_others_fall(taught):
    def without_numbers(rows):
        return [row for row in rows if row["label"] != "number"]

    swap = {"animal": "colour", "colour": "animal"}
    swapped = [row | {"label": swap[row["label"]]} for row in without_numbers(TRAIN)]
    for train in (swapped, without_numbers(TRAIN)):
        taught.add("a", {"train": train, "test": without_numbers(TEST)}, replace=True)
    assert [outcome.kind for outcome in drain(taught)] == ["hold", "learn"]


def test_right_rows_pass_whatever_the_seed(taught):
    for seed in range(10, 20):
        taught.add("a", tiny_task(6, seed), append=True, settings={"seed": seed})
    assert [outcome.kind for outcome in drain(taught)] == ["learn"] * 10


def test_a_collapsed_first_version_is_held(stream):
    rows = [{"text": "猫犬鳥魚馬牛羊"[n % 7] + "山川海空"[n // 7], "label": "xy"[n % 2]} for n in range(28)]
    stream.add("a", rows)
    (held,) = drain(stream)
    assert held.kind == "hold" and "Training collapsed" in held.reason and stream.status().tasks == []


@pytest.mark.parametrize("form", ["{}", "{}.", " ¡{}! ", "“{}”"])
def test_a_twin_of_a_training_row_counts_in_no_score(stream, tmp_path, form):
    twins = [row | {"text": form.format(row["text"].upper())} for row in TRAIN]
    test = [*twins, *(row | {"label": NEXT[row["label"]]} for row in TEST[:10]), *TEST[10:20]]
    stream.add("a", {"train": TRAIN, "test": test[60:]})
    stream.add("b", {"train": TRAIN, "test": test})
    stream.add("c", {"train": TRAIN, "test": test}, settings={"gate.min_score": 0.7})
    _, learned, held = drain(stream)
    assert (learned.left_out, held.kind) == (60, "hold") and learned.scores["b"].score <= 0.55
    assert "without 60 test rows" in stream.log()[2].summary
    for found in (stream.evaluate().tasks["b"], stream.evaluate("b", test).tasks["b"]):
        assert (found.rows, found.left_out, found.score) == (20, 60, learned.scores["b"].score)
    assert "60 more rows were left out" in cli("-C", tmp_path / "workspace", "evaluate").out
    with pytest.raises(InputError, match="trained on all 60"):
        stream.evaluate("b", twins)


def test_twins_share_a_split_however_they_come(stream):
    stream.add("a", [*TRAIN, *(row | {"text": row["text"] + "!"} for row in TRAIN)])
    stream.add("a", [row | {"text": row["text"] + "?"} for row in TRAIN], append=True)
    stream.add("b", {"train": TRAIN, "test": TRAIN})
    drain(stream)
    rows = pa.Table.from_pylist(stream.rows("a"))
    assert len(rows) == 180 and len({*zip(twin_keys(rows), rows["split"].to_pylist(), strict=True)}) == 60
    scores = stream.evaluate("b").tasks["b"]
    assert scores.left_out == 60 and scores.estimated


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_review_leaves_a_file_whose_labels_the_task_lacks(taught, tmp_path, suffix):
    path, pool = tmp_path / f"review.{suffix}", [{"text": "cat dog"}, {"text": "red blue"}]
    for _ in range(2):
        taught.review("a", pool, output=path)
    write_rows(path, [tiny_task(3, 7)])
    filled = path.read_bytes()
    with pytest.raises(InputError, match="does not have yet"):
        taught.review("a", pool, output=path)
    with pytest.raises(InputError, match="is the input too"):
        taught.review("a", path, output=path)
    assert path.read_bytes() == filled
    taught.add("a", path, append=True)
    taught.review("a", pool, output=path)
    assert path.read_bytes() != filled


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx", "rows.parquet", "rows.jsonl", "report.html"])
def test_an_output_keeps_its_mode_and_its_link(taught, tmp_path, name):
    (target := tmp_path / "private").touch(0o600)
    (link := tmp_path / name).symlink_to(target)
    taught.report(link) if name.endswith("html") else taught.rows("a", output=link)
    assert link.is_symlink() and target.stat().st_size and stat.S_IMODE(target.stat().st_mode) == 0o600
