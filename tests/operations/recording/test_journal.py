import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from qtuning.operations.recording.folder import Recording


@pytest.fixture
def recording(tmp_path):
    return Recording.create(tmp_path / "recorded")


def texts(journal):
    return [row["text"] for row in journal.rows()]


def line(text, days):
    return json.dumps({"text": text, "time": (datetime.now(UTC) + timedelta(days=days)).isoformat()}) + "\n"


def no_space(_descriptor):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_times_rise_past_a_fast_clock_and_a_torn_line_is_replaced(recording):
    journal = recording.feedback["a"]
    journal.path.write_text(line("early" * 30_000, days=1) + '{"text": "torn')
    journal.append([{"text": "one\u2028\n"}, {"text": "two"}], durable=True)
    rows = [json.loads(one) for one in journal.path.read_bytes().splitlines()]
    assert [row["text"] for row in rows[1:]] == ["one\u2028\n", "two"]
    assert rows[0]["time"] < rows[1]["time"] < rows[2]["time"]


def test_a_failed_append_leaves_none_of_its_rows(recording, monkeypatch):
    journal = recording.feedback["a"]
    journal.append([{"text": "kept"}], durable=True)
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        journal.append([{"text": "lost"}], durable=True)
    assert texts(journal) == ["kept"]


def test_writers_and_rewriters_lose_no_row_between_them(recording):
    def write(number):
        with recording.feedback.locked():
            recording.feedback["a"].append([{"text": str(number)}, {"text": "doomed"}], durable=False)
        recording.drop(lambda _: None, lambda _: lambda row: row["text"] == "doomed")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(24)))
    assert sorted(map(int, texts(recording.feedback["a"]))) == [*range(24)]


def test_the_bounds_take_the_oldest_traffic_of_the_busiest_task_and_no_feedback(recording):
    for journals in (recording.traffic, recording.feedback):
        journals["quiet"].path.write_text(line("stale", -31) + line("fresh", -1))
        journals["busy"].append([{"text": str(number)} for number in range(1000)], durable=False)
    recording.trim(10_000, timedelta(days=30))
    busy = texts(recording.traffic["busy"])
    assert 4000 < recording.traffic_bytes <= 10_000 and busy == [str(n) for n in range(1000 - len(busy), 1000)]
    assert texts(recording.traffic["quiet"]) == ["fresh"]
    assert [len(texts(journal)) for journal in recording.feedback.by_task().values()] == [1000, 2]


def test_on_a_full_disk_erased_traffic_still_goes_and_feedback_is_not_sacrificed(recording, monkeypatch):
    for journals in (recording.traffic, recording.feedback):
        journals["a"].append([{"text": "secret"}, {"text": "other"}], durable=False)
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        recording.drop(*[lambda _: lambda row: row["text"] == "secret"] * 2)
    assert (texts(recording.traffic["a"]), texts(recording.feedback["a"])) == ([], ["secret", "other"])
    assert not [*recording.root.rglob("*.partial")]
