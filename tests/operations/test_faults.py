"""Deaths, full disks and races."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import count

import pytest

from qtuning import Stream
from qtuning.errors import StoreError
from qtuning.operations.ingest.ingestion import Ingestion
from qtuning.store.folder import Folder
from tests.streams import drain, new_stream, rows, teach, workspace_of


class Killed(BaseException):
    pass


def learned(stream):
    return [entry.task for entry in stream.log() if entry.kind == "learn"]


def die_at(monkeypatch, fatal, reads=True):
    """Each request is a point of death, and a write is two: before it lands, and after.

    Death at a read leaves what death after the last write does, so long work may leave those points out.
    """
    points = count()

    def point():
        if next(points) >= fatal:
            raise Killed

    def wrap(name):
        real = getattr(Folder, name)

        def request(self, *arguments, **options):
            point()
            result = real(self, *arguments, **options)
            if name in ("create", "replace", "delete"):
                point()
            return result

        monkeypatch.setattr(Folder, name, request)

    for name in ("read", "exists") * reads + ("create", "replace", "delete"):
        wrap(name)


WORK = {
    "ingest": drain,
    "ingest of an append": drain,
    "add": lambda stream: stream.add("c", rows(3)),
    "append": lambda stream: stream.add("a", rows(3)["train"], append=True),
    "rollback": lambda stream: stream.rollback(1),
    "forget": lambda stream: "a" in stream.status().tasks and stream.forget("a"),
    "retire": lambda stream: stream.retire("a"),
}


@pytest.mark.parametrize("command", WORK)
def test_death_at_any_store_operation_loses_nothing(stream, tmp_path, command):
    teach(stream, "a", "b")
    if command == "ingest":
        stream.add("c", rows(3))
    if command == "ingest of an append":
        stream.add("a", rows(3)["train"], append=True)
    engine = workspace_of(stream).engine(workspace_of(stream).head())

    def copy(name):
        fresh = Stream(shutil.copytree(tmp_path / "workspace", tmp_path / name, ignore=shutil.ignore_patterns("cache")))
        workspace_of(fresh)._engine = engine
        return fresh

    def facts(finished):
        status = finished.status()
        return [entry.kind for entry in finished.log()], status.queue, status.tasks, status.pending, status.held

    WORK[command](unbroken := copy("unbroken"))
    for fatal in count():
        victim = copy(str(fatal))
        with pytest.MonkeyPatch.context() as patch:
            die_at(patch, fatal)
            try:
                WORK[command](victim)
                break
            except Killed:
                pass
        assert victim.verify().ok
        WORK[command](victim)
        assert facts(victim) == facts(unbroken)
    assert fatal > 20


def test_a_real_process_is_killed_while_it_publishes(stream, tmp_path):
    for seed, name in enumerate("ab"):
        stream.add(name, rows(seed))
    program = """
import os, signal, sys
from pathlib import Path
from qtuning.workspace.workspace import Workspace
from qtuning.operations.ingest.ingestion import Ingestion
link = os.link
os.link = lambda a, b: os.kill(os.getpid(), signal.SIGKILL) if str(b).endswith("log/00000002.json") else link(a, b)
workspace = Workspace.open(Path(sys.argv[1]))
with workspace.locked("ingest"):
    Ingestion(workspace).drain()
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "workspace"]).returncode == -signal.SIGKILL
    assert stream.verify().ok and stream.status().pending == ["b"]
    with workspace_of(stream).locked("ingest"):
        drain(stream)
    assert learned(stream) == ["a", "b"]


def test_a_full_disk_at_any_write_is_named_and_loses_nothing(stream, monkeypatch):
    stream.add("a", rows())
    fsync = os.fsync
    for full in count():
        writes = count()

        def fill(descriptor, writes=writes, full=full):
            if next(writes) >= full:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", fill)
        try:
            drain(stream)
            break
        except StoreError as error:
            assert "No space left" in str(error)
        assert stream.verify().ok and stream.status().held == []
    assert full > 5 and learned(stream) == ["a"]


def test_a_damaged_cache_heals(abc, tmp_path):
    expected = abc.evaluate()
    for path in (tmp_path / "workspace/.qtuning").rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:-3] + b"x" + path.read_bytes()[-2:])
    healed = Stream(tmp_path / "workspace")
    assert healed.evaluate() == expected
    assert teach(healed, "d")[0].kind == "learn"


def interrupted(by):
    """An ingestion that counts its training runs, and lets `by` act just before it first publishes."""

    class Interrupted(Ingestion):
        trained = 0

        def learn(self, job):
            Interrupted.trained += 1
            return super().learn(job)

        def publish(self, job, step):
            if Interrupted.trained == 1:
                by()
            return super().publish(job, step)

    return Interrupted


@pytest.mark.parametrize(
    ("rival", "trained", "tasks"),
    [
        (lambda other: other.tag("new"), 1, ["a", "b", "c"]),
        (lambda other: other.rollback(0, task="a"), 1, ["b", "c"]),
        (lambda other: other.config({"seed": 1}), 2, ["a", "b", "c"]),
        (lambda other: other.rollback(1), 2, ["a", "c"]),
        (lambda other: other.forget("a"), 2, ["b", "c"]),
        (lambda other: other.discard("c"), 1, ["a", "b"]),
        (drain, 1, ["a", "b", "c"]),
    ],
    ids=["tag", "rollback of one task", "config", "rollback", "forget", "discard", "ingest"],
)
def test_the_loser_of_a_race_trains_again_only_if_it_must(store_url, tmp_path, shortcuts, rival, trained, tasks):
    stream = new_stream(tmp_path / "one", store_url)
    teach(stream, "a", "b")
    stream.add("c", rows())
    other = Stream.clone(store_url, tmp_path / "other")
    drain(stream, ingestion := interrupted(lambda: rival(other)))
    assert (ingestion.trained, stream.status().tasks, learned(stream).count("c")) == (trained, tasks, "c" in tasks)
    assert stream.status().queue.rows == 4


def test_racing_adds_queue_each_task_once(store_url, tmp_path):
    new_stream(tmp_path / "one", store_url)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: Stream(tmp_path / "one").add(name, rows()), "aabbcc"))
    assert sorted(Stream(tmp_path / "one").status().pending) == ["a", "b", "c"]


def test_a_change_that_moved_after_it_was_approved_is_asked_again(abc):
    asked = []

    def confirm(change):
        asked.append(change.held)
        if len(asked) == 1:
            teach(abc, "d")
        return True

    abc.rollback(2, confirm=confirm)
    assert asked == [["c"], ["c", "d"]]


def test_two_ingest_commands_and_a_rollback_make_one_history(bucket, tmp_path):
    stream = new_stream(tmp_path / "one", bucket)
    teach(stream, "a")
    for seed, name in enumerate("bcde"):
        stream.add(name, rows(seed))
    Stream.clone(bucket, tmp_path / "two")

    def start(workspace, *command, **options):
        return subprocess.Popen([sys.executable, "-m", "qtuning", "-C", tmp_path / workspace, *command], **options)

    racers = [start(name, "ingest", stderr=subprocess.PIPE, text=True) for name in ("one", "two")]
    with ThreadPoolExecutor(2) as pool:
        lines = [pool.submit(next, (line for line in racer.stderr if "still at" not in line), "") for racer in racers]
        next(as_completed(lines))
        assert start("one", "rollback", "0", "--task", "a", "--yes").wait() == 0
    noise = [line.result() + racer.stderr.read() for line, racer in zip(lines, racers, strict=True)]
    assert [racer.wait() for racer in racers] == [0, 0], noise
    assert all(line.startswith(("revision ", "warning: ", "still at work ")) for line in "".join(noise).splitlines()), (
        noise
    )
    assert learned(stream) == list("abcde")
    assert stream.status().tasks == list("bcde") and stream.verify().ok
