"""What each route makes of a task's rows, and what it refuses."""

import shlex

import pytest

from qtuning import InputError, Stream
from qtuning.operations.ingest.ingestion import Ingestion
from qtuning.operations.rebuild import Rebuild
from qtuning.operations.watch.tick import collect_once
from tests.drops import put
from tests.learners import tiny_pin
from tests.streams import cli, drain, new_stream, workspace_of
from tests.tiny import tiny_generation, tiny_tags, tiny_task

FILE = {row["text"]: row["label"] for row in tiny_task(30).to_pylist()}
TEXTS = list(FILE)
MORE = {"cat cat": "animal", TEXTS[0]: "animal"}
"""A new row and a correction."""


def listed(rows):
    return [{"text": text, "label": label} for text, label in rows.items()]


def live(stream, task="a"):
    return {row["text"]: row["label"] for row in stream.rows(task)}


@pytest.fixture
def drop(stream, tmp_path):
    def drop(name, rows, stream=stream):
        put(tmp_path / "source", name, "".join(f"{a},{b}\n" for a, b in [("text", "label"), *rows.items()]).encode())
        assert not collect_once(workspace_of(stream), str(tmp_path / "source"), None, None, 0).problems
        return drain(stream)

    return drop


def follow(stream, reason, option):
    """Runs the command with this option, as the message spells it."""
    (command,) = (part for part in reason.split("`")[1::2] if part.endswith(option))
    run = cli("-C", workspace_of(stream).root, *shlex.split(command)[1:], "--yes")
    assert run.code == 0, run.err
    return drain(stream)


def rebuild(stream, folder, model=None):
    return Rebuild(workspace_of(stream), folder, model, None, {}).run(None, lambda new: Ingestion(new).drain())


def test_an_edited_file_keeps_appends_corrections_relabels_and_erasures(stream, drop):
    drop("a.csv", FILE)
    stream.add("a", listed(MORE), append=True)
    stream.relabel("a", "colour", "hue")
    drain(stream)
    stream.erase(containing=TEXTS[2])
    expected = live(stream) | {"red red": "hue"}
    assert [outcome.kind for outcome in drop("a.csv", FILE | {"red red": "Colour"})] == ["learn"]
    assert live(stream) == expected and TEXTS[2] not in expected and expected[TEXTS[0]] == "animal"
    assert "rows added: 1; erased rows left out: 1" in stream.log()[-1].summary
    drop("a.csv", FILE | {"red red": "colour", TEXTS[0]: "colour"})
    assert live(stream) == expected | {TEXTS[0]: "hue"}


def test_a_file_that_has_caught_up_with_a_swap_is_not_swapped_back(stream):
    stream.add("a", listed(FILE))
    for old, new in (("animal", "t"), ("colour", "animal"), ("t", "colour")):
        stream.relabel("a", old, new)
    drain(stream)
    stream.add("a", listed(expected := live(stream) | {"cat cat": "colour"}))
    drain(stream)
    assert live(stream) == expected


def test_lists_of_labels_and_targets_keep_their_edits_too(stream, tmp_path):
    stream.add("tags", tiny_tags())
    stream.relabel("tags", "colour", drop=True)
    added = stream.add("tags", [*tiny_tags(), {"text": "red cat", "labels": ["animal", "colour"]}])
    drain(stream)
    assert (added.changes.added, added.changes.corrected) == (1, 0)
    assert next(row["labels"] for row in stream.rows("tags") if row["text"] == "red cat") == ["animal"]
    writer, rows = new_stream(tmp_path / "t5", family="t5"), tiny_generation().to_pylist()
    writer.add("w", rows)
    writer.add("w", [rows[0] | {"target": "mended"}], append=True)
    assert writer.add("w", [*rows, {"text": "new", "target": "new"}]).changes.describe() == "rows added: 1"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({text: label for text, label in FILE.items() if label != "number"}, "lose the label 'number'"),
        (dict(list(FILE.items())[7:]), "lose 7 of its 30 rows"),
        (FILE | dict.fromkeys(TEXTS[:11], "animal"), "change the label of 8 of the 30"),
        ({TEXTS[0]: "animal"}, "only one label"),
    ],
)
def test_what_would_lose_much_needs_replace(stream, drop, rows, cause):
    drop("a.csv", FILE)
    with pytest.raises(InputError, match=rf"{cause}.*--append.*--replace"):
        stream.add("a", listed(rows))
    (held,) = drop("a.csv", rows)
    assert held.kind == "hold" and cause in held.reason and live(stream) == FILE
    if len(rows) > 1:
        assert "A retry would meet the same check" in held.reason
        assert follow(stream, held.reason, "--replace")[0].kind == "learn"
        assert live(stream) == rows and stream.status().held == []


def test_a_fifth_of_the_rows_may_go_and_the_dry_run_says_so(stream, tmp_path):
    stream.add("a", listed(FILE))
    put(tmp_path, "a.csv", "".join(f"{a},{b}\n" for a, b in [("text", "label"), *list(FILE.items())[6:]]).encode())
    (line,) = cli("-C", tmp_path / "workspace", "add", "a", tmp_path / "a.csv", "--dry-run").out.splitlines()
    assert "rows added: 0, corrected: 0, dropped: 6" in line and stream.status().pending == ["a"]
    assert cli("-C", tmp_path / "workspace", "add", "a", tmp_path / "a.csv", "--append", "--replace").code == 2


def test_a_watched_file_of_a_retired_task_is_held_until_a_person_adds_it(stream, drop):
    drop("a.csv", FILE)
    stream.add("a", listed(MORE), append=True)
    drain(stream)
    stream.retire("a")
    (held,) = drop("a.csv", FILE | {"red red": "colour"})
    assert held.kind == "hold" and stream.status().tasks == []
    follow(stream, held.reason, "a.csv")
    assert live(stream) == FILE | MORE | {"red red": "colour"} and stream.status().held == []


@pytest.mark.parametrize("name", ["a_2026-12-29", "20261229-A", "a.dec2026", "a-29.12.26", "a_2026-12-29T10-15-00Z"])
def test_a_dated_name_beside_a_live_task_is_held(stream, drop, name):
    drop("a.csv", FILE)
    (held,) = drop(f"{name}.csv", MORE)
    assert held.kind == "hold" and stream.status().tasks == ["a"]
    follow(stream, held.reason, f"discard {name}")
    follow(stream, held.reason, "--append")
    assert live(stream) == FILE | MORE and stream.status().held == []


def test_other_names_and_a_persons_word_start_a_task(stream, drop):
    drop("a.csv", FILE)
    assert [drop(f"{name}.csv", FILE)[0].kind for name in ("a_2", "b_2026-12-29")] == ["learn", "learn"]
    follow(stream, drop("a_2026.csv", FILE)[0].reason, "a_2026.csv")
    assert drop("a_2026.csv", FILE | {"red red": "colour"})[0].kind == "learn"


def test_an_edited_file_of_corrections_appends_only_what_changed_in_it(stream, drop, tmp_path):
    stream.add("a", listed(FILE))
    put(tmp_path / "source", "a.toml", b"append = true")
    drop("a.csv", MORE)
    stream.add("a", listed({TEXTS[0]: "colour"}), append=True)
    drop("a.csv", MORE | {"red red": "colour"})
    assert live(stream) == FILE | MORE | {TEXTS[0]: "colour", "red red": "colour"}


def test_a_label_in_another_case_or_spacing_is_the_known_or_commoner_one(stream):
    stream.add("a", listed(FILE | {"dog dog": "Animal"}))
    assert stream.add("a", listed({"cat cat": "ANI MAL"}), append=True).changes.new_labels == ()
    stream.relabel("a", "number", "Animal")
    stream.add("a", listed({"one one": "Animal", "bird bird": "animal"}), append=True)
    drain(stream)
    found = [live(stream)[text] for text in ("dog dog", "cat cat", "one one", "bird bird")]
    assert found == ["animal", "animal", "Animal", "animal"]


def test_an_erased_row_stays_out_of_the_tasks_that_the_erasure_covered(stream):
    for name in "ab":
        stream.add(name, listed(FILE | {f"only in {name}": "animal"}))
    drain(stream)
    stream.erase(containing=TEXTS[0])
    stream.erase("a", containing="only in a")
    again = {TEXTS[0].upper(): "colour", "only in a": "animal", "red red": "colour"}
    assert [stream.add(name, listed(again), append=True).erased for name in "ab"] == [2, 1]
    assert stream.add("new", listed(FILE), replace=True).erased == 1
    drain(stream)
    assert [name for name in ("a", "b", "new") if "only in a" in live(stream, name)] == ["b"]
    assert not any(TEXTS[0] in map(str.lower, live(stream, name)) for name in ("a", "b", "new"))


def test_a_text_whose_label_alone_was_erased_may_come_with_another(stream):
    stream.add("a", listed(FILE | {"it is my": "zoe"}))
    stream.erase(containing="zoe")
    labels = ("zoe", "animal")
    assert [stream.add("a", listed(FILE | {"it is my": label})).erased for label in labels] == [1, 0]


def test_only_replace_lifts_the_erasure_of_a_whole_task(stream):
    stream.add("a", listed(FILE))
    drain(stream)
    stream.erase(containing=TEXTS[0])
    stream.erase("a")
    with pytest.raises(InputError, match=r"stay out.*--replace"):
        stream.add("a", listed(FILE))
    stream.add("a", listed(FILE), replace=True)
    drain(stream)
    assert stream.add("a", listed(FILE | {"red red": "colour"})).erased == 1
    drain(stream)
    assert live(stream).keys() == {*TEXTS[1:], "red red"}


def test_a_rebuilt_stream_keeps_edits_and_erasures_when_its_file_changes(stream, drop, tmp_path):
    drop("a.csv", FILE)
    stream.add("a", listed(MORE), append=True)
    stream.relabel("a", "colour", "hue")
    drain(stream)
    stream.erase(containing=TEXTS[2])
    rebuild(stream, tmp_path / "new")
    drop("a.csv", FILE | {"red red": "colour"}, new := Stream(tmp_path / "new"))
    assert live(new) == live(stream) | {"red red": "hue"} and new.verify().ok


def test_a_second_rebuild_keeps_what_the_new_stream_was_given(stream, tmp_path):
    stream.add("a", listed(FILE))
    drain(stream)
    rebuild(stream, tmp_path / "new")
    (new := Stream(tmp_path / "new")).add("a", listed(MORE), append=True)
    for text in ("red red", "blue blue"):
        stream.add("a", listed({text: "colour"}), append=True)
        drain(stream)
        rebuild(stream, tmp_path / "new")
        assert live(new) == live(stream) | MORE


def test_a_rebuild_keeps_settings_that_were_chosen_at_a_default(tmp_path, shortcuts):
    chosen = {"prompt.length": 10, "queue.use": "attend"}
    old = Stream.init(tmp_path / "t5", model=tiny_pin("t5").id, settings=chosen)
    old.config({"train.batch_size": (size := old.config()["train.batch_size"])})
    for folder, model in (("same", None), ("other", tiny_pin("gpt2").id)):
        rebuild(old, tmp_path / folder, model)
        assert (chosen | {"train.batch_size": size}).items() <= Stream(tmp_path / folder).config().items()
    encoder = Stream.init(tmp_path / "bert", model=tiny_pin("bert").id, settings={"prompt.length": 10})
    rebuild(encoder, tmp_path / "writer", tiny_pin("t5").id)
    assert Stream(tmp_path / "writer").config()["prompt.length"] == 10
