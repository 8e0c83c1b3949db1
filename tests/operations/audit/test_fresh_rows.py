"""`evaluate` and `diff` on a user's rows."""

import csv
import io
import sys

import pytest

from qtuning import InputError, ReadOptions
from tests.streams import cli, drain, teach
from tests.tiny import tiny_task
from tests.topics import topic_rows, topic_texts


def table(texts, **more):
    return [{"text": text, **more} for text in texts]


@pytest.fixture
def pets(stream):
    stream.add("pets", {"train": topic_rows("animal", 60), "test": topic_rows("animal", 60, seed=5)})
    drain(stream)
    return stream


def test_like_rows_have_not_drifted_however_often_they_come_and_a_new_topic_has(pets):
    usual = topic_texts("animal", 160)
    calm = pets.evaluate("pets", table([*usual, *usual[:1] * 300], label="")).tasks["pets"]
    assert (calm.score, calm.drift.drifted, calm.drift.rows, calm.drift.changed) == (None, False, 460, [])
    answers = pets.predict("pets", texts := [*usual, *topic_texts("colour", 40)])
    drift = pets.evaluate("pets", table(texts)).tasks["pets"].drift
    assert drift.drifted and "texts" in drift.changed
    assert drift.unsure_share == sum(answer["unsure"] for answer in answers) / 200 > drift.expected.unsure_share
    assert drift.label_shares["first"] == sum(answer["label"] == "first" for answer in answers) / 200
    assert "label_shares" in pets.evaluate("pets", table(usual[::2])).tasks["pets"].drift.changed


def test_the_command_reads_a_pipe_and_still_scores_labelled_rows(pets, tmp_path, monkeypatch):
    data = "\n".join(["id,text", *(f"{n},{text}" for n, text in enumerate(topic_texts("number", 30)))])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data.encode())))
    run = cli("-C", tmp_path / "workspace", "evaluate", "pets", "--input", "-")
    assert (run.code, "pets has drifted" in run.out) == (0, True), run.err
    named = [{"Body": row["text"], "Desk": row["label"]} for row in topic_rows("animal", 20, seed=7)]
    scored = pets.evaluate("pets", named, options=ReadOptions(text="Body", label="Desk")).tasks["pets"]
    assert scored.drift is None and scored.score > 0.5
    with pytest.raises(InputError, match="label is empty"):
        pets.evaluate("pets", [*topic_rows("animal", 4, seed=7), {"text": "cat", "label": ""}])


def test_the_rows_on_which_two_versions_disagree_can_be_labelled_and_appended(stream, tmp_path):
    teach(stream, "a", "b")
    other = {"animal": "colour", "colour": "animal", "number": "number"}
    swapped = [row | {"label": other[row["label"]]} for row in tiny_task(12, 9).to_pylist()]
    for name in ("a", "b"):
        stream.add(name, {"train": swapped, "test": tiny_task(9, 3)}, replace=True, settings={"gate.max_drop": 1})
    drain(stream)
    texts = [f"=the {one} {other} and" for one in ("cat", "red", "two", "dog") for other in ("blue", "fish", "one")]
    with (source := tmp_path / "traffic.csv").open("w") as file:
        csv.writer(file).writerows([["text"], *([text] for text in texts * 2)])
    old, new = ([answer["label"] for answer in stream.predict("a", texts, at=at)] for at in (2, 4))
    expected = [row for row in zip(texts, old, new, strict=True) if row[1] != row[2]]
    command = ("-C", tmp_path / "workspace", "diff", 2, 4, "--input", source)
    found = cli(*command, "--json").json["disagreements"]
    assert [*found] == ["a", "b"] and (found["a"]["rows"], found["a"]["share"]) == (24, len(expected) / 12)
    assert [(row["text"], row["before"], row["after"]) for row in found["a"]["listed"]] == expected != []
    command += ("-o", output := tmp_path / "differ.csv")
    assert "Choose with --task" in cli(*command).err
    assert f"disagree on {2 * len(expected)} of 24 rows" in cli(*command, "--task", "a").out
    output.write_text(output.read_text().replace(" and,,", " and,number,", 1))
    assert "does not have yet" in cli(*command, "--task", "a").err
    assert stream.diff(2, 4, task="a", input=output).disagreements["a"].listed != []
    stream.add("a", output, append=True, settings={"gate.max_drop": 1})
    drain(stream)
    assert {"text": expected[0][0], "label": "number", "split": "train"} in stream.rows("a")


def test_labelled_rows_say_which_version_is_right_and_a_new_name_is_no_disagreement(pets):
    pets.relabel("pets", "first", "tame")
    drain(pets)
    given = [row | {"label": row["label"].replace("first", "tame")} for row in topic_rows("animal", 20, seed=8)]
    found = pets.diff(1, 2, input=[*given, {"text": "cat cat cat", "label": None}]).disagreements["pets"]
    assert found.rows == 21 and found.differing <= 2 and min(found.compared.before, found.compared.after) > 0.8
    assert "was not read" in pets.diff(2, 2, input=given).warnings[0]
    with pytest.raises(InputError, match="single texts"):
        pets.diff(1, 2, input=tiny_task(3, pairs=True))
