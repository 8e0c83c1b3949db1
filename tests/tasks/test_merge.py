import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtuning.errors import DataError
from qtuning.records import Relabel, RowChanges
from qtuning.tasks.data import SPLITS, TaskData
from qtuning.tasks.merge import appended, relabelled
from qtuning.tasks.twins import plain_form


def data(kind="classification", **splits):
    """Each split is written as `text:label text:label`."""
    truth = {"classification": ["label"], "generation": ["target"], "text": []}[kind]
    schema = pa.schema((name, pa.string()) for name in ("text", *truth))
    rows = {split: [row.split(":") for row in splits.get(split, "").split()] for split in SPLITS}
    tables = {s: pa.Table.from_pylist([dict(zip(schema.names, r, strict=True)) for r in rows[s]], schema) for s in rows}
    return TaskData(kind, **tables)


def spelled(task):
    return {split: " ".join(":".join(row.values()) for row in t.to_pylist()) for split, t in task.splits.items() if t}


BASE = data(train="a:x b:y c:x C:x", validation="v:x", test="d:x e:y")


def test_a_known_text_stays_in_its_split_with_all_its_twins_and_a_new_one_teaches():
    merged, changes = appended(BASE, data(train="c:y D:y f:y a:x", test="b:x"), 0)
    assert spelled(merged) == {"train": "a:x b:x c:y C:y f:y", "validation": "v:x", "test": "d:y e:y"}
    assert changes == RowChanges(added=1, corrected=4)
    assert "teach nothing: 1" in merged.notes[0]


def test_rows_of_a_test_or_validation_file_go_there_and_nowhere_else():
    merged, _ = appended(BASE, data(train="g:x", validation="w:y", test="g:x"), 0)
    assert spelled(merged) == {"train": "a:x b:y c:x C:x", "validation": "v:x w:y", "test": "d:x e:y g:x"}


def test_a_new_label_is_split_unless_it_brings_test_rows():
    rows = " ".join(f"z{number}:z" for number in range(10))
    merged, changes = appended(BASE, data(train=rows), 0)
    assert (merged.counts, changes) == (
        {"train": 12, "validation": 1, "test": 4},
        RowChanges(added=10, new_labels=["z"]),
    )
    assert appended(BASE, data(train=rows, test="t:z"), 0)[0].counts == {"train": 14, "validation": 1, "test": 3}


@pytest.mark.parametrize("rows", ["c:y C:x", "c:x C:y"])
def test_of_two_twins_the_one_that_was_edited_wins(rows):
    merged, _ = appended(BASE, data(train=rows), 0)
    assert spelled(merged)["train"] == "a:x b:y c:y C:y" and "two labels" in merged.notes[0]


def test_a_text_keeps_its_several_targets_until_one_is_corrected():
    base = data("generation", train="a:p a:q", test="b:r")
    assert appended(base, data("generation", train="a:q"), 0)[1] == RowChanges()
    assert spelled(appended(base, data("generation", train="a:s c:t c:u c:t"), 0)[0])["train"] == "a:s a:s c:t c:u"


def test_plain_text_only_grows():
    merged, changes = appended(data("text", train="a", test="b"), data("text", train="A B c"), 0)
    assert (spelled(merged), changes) == ({"train": "a c", "test": "b"}, RowChanges(added=1))


def test_a_label_is_renamed_merged_or_dropped():
    base = data(train="a:x b:y c:z", test="d:x e:y")
    assert [
        (spelled(task), changes)
        for task, changes in (relabelled(base, Relabel(old="x", new=n)) for n in ("n", "y", None))
    ] == [
        ({"train": "a:n b:y c:z", "test": "d:n e:y"}, RowChanges(corrected=2, new_labels=["n"])),
        ({"train": "a:y b:y c:z", "test": "d:y e:y"}, RowChanges(corrected=2)),
        ({"train": "b:y c:z", "test": "e:y"}, RowChanges(dropped=2)),
    ]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda: appended(BASE, data(train="b:x"), 0), "only one label"),
        (
            lambda: appended(BASE, data("generation", train="b:x"), 0),
            "text and target, but the task has text and label",
        ),
        (lambda: appended(None, data(train="a:x b:x"), 0), "no version to append to.*only one label"),
        (lambda: relabelled(data(train="a:x b:y c:z", test="d:x"), Relabel(old="x", new=None)), "no test row"),
        (lambda: relabelled(data("text", train="a", test="b"), Relabel(old="a", new="b")), "no labels"),
    ],
)
def test_what_would_leave_no_task_is_refused(edit, cause):
    with pytest.raises(DataError, match=cause):
        edit()


ROWS = st.lists(st.builds("{}:{}".format, st.sampled_from("cCdDevfFghij"), st.sampled_from("xyzw")), max_size=8).map(
    " ".join
)


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(train=ROWS, test=ROWS, seed=st.integers(0, 3))
def test_no_row_moves_none_is_on_two_sides_and_every_text_gets_a_label_it_was_given(train, test, seed):
    more = data(train=train, test=test)
    merged, changes = appended(BASE, more, seed)
    sides, labels = {}, {}
    for split, table in merged.splits.items():
        assert table["text"].to_pylist()[: BASE.counts[split]] == BASE.splits[split]["text"].to_pylist()
        for row in table.to_pylist():
            assert sides.setdefault(plain_form(row["text"]), split) == split
            assert labels.setdefault(plain_form(row["text"]), row["label"]) == row["label"]
    said = [(plain_form(row["text"]), row["label"]) for row in (*more.train.to_pylist(), *more.test.to_pylist())]
    assert all((text, labels[text]) in said for text, _ in said)
    assert sum(merged.counts.values()) == sum(BASE.counts.values()) + changes.added
