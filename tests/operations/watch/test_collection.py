"""What a look at a source queues. None of this needs Prefect."""

import os

import pytest

from qtuning import Stream
from qtuning.operations.curate import arrival as arrival_module
from qtuning.operations.ingest.attempts import ATTEMPTS, FileMarks
from qtuning.operations.watch import collection as collection_module
from qtuning.operations.watch.collection import Collection
from qtuning.operations.watch.drops import find_drops
from qtuning.operations.watch.locations import open_watched
from qtuning.operations.watch.source import File, SourceError
from qtuning.tasks import limits
from tests.drops import ONE_LABEL, put, task_csv
from tests.streams import drain, new_stream, rows, workspace_of


@pytest.fixture
def stream(tmp_path):
    return new_stream(tmp_path / "workspace")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "drop").mkdir()
    return tmp_path / "drop"


@pytest.fixture(params=["folder", "s3"])
def source(request, folder):
    return folder if request.param == "folder" else f"{request.getfixturevalue('bucket')}/drop"


def collect(stream, source, fetched=None):
    opened = open_watched(str(source))
    if fetched is not None:
        fetch = opened.fetch
        opened.fetch = lambda file, target: (fetched.append(file.path), fetch(file, target))
    return Collection(workspace_of(stream), opened, FileMarks(workspace_of(stream)), settle=0).collect()


def stored_keys(stream):
    return set(workspace_of(stream).store.backend.keys(""))


def test_a_file_or_a_folder_is_an_arrival_named_by_its_stem(stream, source):
    put(source, "first.csv", task_csv(1))
    put(source, "second/train.csv", task_csv(2))
    put(source, "second/test.csv", task_csv(3))
    before = open_watched(str(source)).files()
    assert collect(stream, source).added == ["first", "second"]
    assert [outcome.kind for outcome in drain(stream)] == ["learn", "learn"]
    step = stream.show(task="second").steps[0]
    assert (step.origin, step.rows["test"]) == (f"{source}/second", 30)
    assert open_watched(str(source)).files() == before


def test_an_unchanged_source_is_not_downloaded_even_by_another_machine(stream, source, tmp_path):
    put(source, "good.csv", task_csv())
    put(source, "broken.csv", ONE_LABEL)
    collect(stream, source)
    other, fetched, keys = Stream.clone(stream.status().store, tmp_path / "other"), [], stored_keys(stream)
    assert collect(other, source, fetched).added == []
    assert fetched == []
    assert stored_keys(stream) == keys


def test_changed_content_is_a_new_version_and_so_is_the_change_back(stream, source):
    for seed in (1, 2, 1):
        put(source, "task.csv", task_csv(seed))
        assert collect(stream, source).added == ["task"]
    assert stream.status().pending == ["task"] * 3


def test_a_touched_file_is_read_once_and_does_not_undo_a_version_added_by_hand(stream, folder):
    put(folder, "task.csv", task_csv())
    collect(stream, folder)
    stream.add("task", rows(5), replace=True)
    os.utime(folder / "task.csv", (1, 1))
    fetched = []
    assert collect(stream, folder, fetched).added == collect(stream, folder, fetched).added == []
    assert fetched == ["task.csv"]


def test_a_broken_arrival_is_held_blocks_nothing_and_is_tried_again_when_it_changes(stream, source):
    put(source, "a-broken.csv", ONE_LABEL)
    put(source, "b-good.csv", task_csv())
    collect(stream, source)
    assert [outcome.kind for outcome in drain(stream)] == ["hold", "learn"]
    assert stream.status().held_reasons["a-broken"].startswith(f"{source}/a-broken.csv has only one label")
    put(source, "a-broken.csv", task_csv(1))
    collect(stream, source)
    drain(stream)
    assert (stream.status().tasks, stream.status().held) == (["b-good", "a-broken"], [])


def test_what_was_rolled_back_or_discarded_is_not_learned_again(stream, folder):
    put(folder, "task.csv", task_csv())
    collect(stream, folder)
    drain(stream)
    stream.rollback(0)
    stream.discard("task")
    for record in (workspace_of(stream).root / "store/seen").rglob("*.json"):
        record.write_bytes(b"damaged")
    fetched = []
    assert collect(stream, folder, fetched).added == collect(stream, folder, fetched).added == []
    assert fetched == ["task.csv"]


@pytest.mark.parametrize(
    ("names", "task", "cause"),
    [
        (["My Tickets.csv"], "My Tickets", "cannot name a task"),
        ([os.fsdecode(b"caf\xe9.csv")], "caf\ufffd", "cannot name a task"),
        (["twin.csv", "twin.tsv"], "twin", "name the same task"),
        (["huge.csv"], "huge", "more than the limit"),
    ],
)
def test_a_drop_that_cannot_be_a_task_is_held_unread(stream, folder, monkeypatch, names, task, cause):
    monkeypatch.setattr(limits, "FILE_BYTES", 100)
    for name in names:
        put(folder, name, task_csv())
    fetched = []
    collect(stream, folder, fetched)
    drain(stream)
    assert cause in stream.status().held_reasons[task]
    assert fetched == []


def test_hidden_lock_and_half_downloaded_files_are_not_drops():
    ignored = [".a.csv", "~$b.xlsx", ".~lock.c.csv#", "d.csv.part", "e.csv~", "_SUCCESS", "README.md", "Thumbs.db"]
    ignored += [".git/config", "f/train.csv", "f/test.csv.crdownload", "g/", "h/.DS_Store", "../i.csv", "j.csv.dvc"]
    taken = ["license_requests.csv", "v1.2.jsonl.gz", "k.d/train.csv"]
    drops = find_drops(File(path, 1, "") for path in [*ignored, *taken, "k.d/~$train.xlsx"])
    assert {drop.task: [file.path for file in drop.files] for drop in drops} == {
        "license_requests": ["license_requests.csv"],
        "v1.2": ["v1.2.jsonl.gz"],
        "k.d": ["k.d/train.csv"],
    }


def test_drops_are_queued_in_the_order_in_which_they_came():
    files = [File("a.csv", 1, "", modified=2), File("c.csv", 1, "", modified=1), File("b.csv", 1, "", modified=1)]
    assert [drop.task for drop in find_drops(files)] == ["b", "c", "a"]


def test_a_folder_that_is_still_filling_waits_for_a_later_tick(stream, source, monkeypatch):
    put(source, "task/train.csv", task_csv())
    with monkeypatch.context() as patch:
        patch.setattr(collection_module, "sleep", lambda _: put(source, "task/test.csv", task_csv(1)))
        assert collect(stream, source).unsettled == ["task"]
    assert stream.status().pending == []
    assert collect(stream, source).added == ["task"]


def test_a_copy_that_has_stalled_is_not_taken(stream, folder):
    with (folder / "task.csv").open("wb", buffering=0) as copy:
        copy.write(task_csv())
        assert collect(stream, folder).unsettled == ["task"]
    assert collect(stream, folder).added == ["task"]


def test_a_file_that_changes_after_it_settled_is_not_taken(stream, source):
    put(source, "task.csv", task_csv())
    opened = open_watched(str(source))
    fetch = opened.fetch
    opened.fetch = lambda file, target: (put(source, "task.csv", task_csv(1)[:300]), fetch(file, target))
    assert Collection(workspace_of(stream), opened, FileMarks(workspace_of(stream)), 0).collect().unsettled == ["task"]
    assert stream.status().pending == []


def test_a_file_that_breaks_its_reader_again_and_again_is_held(stream, folder, monkeypatch):
    def add(workspace, name, *arguments, real=arrival_module.add, **options):
        if name == "a-fatal":
            raise MemoryError
        return real(workspace, name, *arguments, **options)

    monkeypatch.setattr(arrival_module, "add", add)
    put(folder, "a-fatal.csv", task_csv())
    put(folder, "b-good.csv", task_csv(1))
    for _ in range(ATTEMPTS):
        with pytest.raises(MemoryError):
            collect(stream, folder)
    collect(stream, folder)
    drain(stream)
    assert stream.status().tasks == ["b-good"]
    assert "died 3 times" in stream.status().held_reasons["a-fatal"]


def test_a_source_that_is_not_there_is_an_error(stream, bucket, tmp_path):
    for missing in (tmp_path / "nowhere", f"{bucket}-nowhere/drop"):
        with pytest.raises(SourceError, match="nowhere"):
            collect(stream, missing)
