"""`qtuning watch` as a user runs it."""

import re
import stat
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import httpx
import pytest

from qtuning.operations.ingest.attempts import ATTEMPTS
from tests.drops import ONE_LABEL, put, task_csv
from tests.flows.processes import children, eventually, is_gone
from tests.streams import cli, new_stream, rows


def login(password):
    return tuple(password.read_text().strip().split(":"))


def test_watch_serves_a_deployment_learns_what_is_dropped_and_stops_on_sigterm(tmp_path, processes):
    stream, drop = new_stream(tmp_path / "workspace"), tmp_path / "drop"
    put(drop, "a-broken.csv", ONE_LABEL)
    put(drop, "b-good.csv", task_csv())
    options = ("--source", drop, "--every", "2s", "--settle", "0s")
    watch = processes.start("watch", "qtuning", "-C", tmp_path / "workspace", "watch", *options)
    address = eventually(lambda: re.search(r"UI: (http://127\.0\.0\.1:\d+)", processes.output("watch")))[1]
    password = Path(eventually(lambda: re.search(r"paste the line in (.*)\n", processes.output("watch")))[1])
    assert stat.S_IMODE(password.stat().st_mode) == 0o600
    assert httpx.post(f"{address}/api/flow_runs/filter", timeout=60).status_code == 401
    assert "<html" in httpx.get(address, follow_redirects=True, timeout=60).text

    def runs(state):
        wanted = {"flow_runs": {"state": {"name": {"any_": [state]}}}}
        return httpx.post(f"{address}/api/flow_runs/filter", json=wanted, auth=login(password), timeout=60).json()

    (first,) = eventually(lambda: runs("Held"), pause=1)
    assert first["deployment_id"]
    assert [(entry.kind, entry.task, entry.flow_run) for entry in stream.log()[1:]] == [
        ("hold", "a-broken", first["id"]),
        ("learn", "b-good", first["id"]),
    ]
    idle = eventually(lambda: runs("Completed"), pause=1)[0]
    assert (idle["auto_scheduled"], idle["state"]["message"]) == (True, "Nothing waits.")
    assert stream.status().revision == 2

    started = children(watch)
    watch.terminate()
    assert watch.wait(120) == 0
    assert all(map(is_gone, started))
    assert "revision 2: learned b-good" in processes.output("watch")
    assert "a-broken is held. " + stream.status().held_reasons["a-broken"] in processes.output("watch")
    assert not re.search("Traceback|error", processes.output("watch"))
    assert not list((tmp_path / "watch/prefect").glob("*"))


@pytest.mark.slow
def test_a_stop_is_no_death_and_an_arrival_that_kills_its_ticks_is_held(tmp_path, processes):
    stream = new_stream(tmp_path / "workspace")
    stream.add("fatal", rows(), settings={"train.steps": 100_000})
    stream.add("good", rows(1))
    marks = tmp_path / "workspace/.qtuning/attempts/1"

    def start():
        return processes.start("watch", "qtuning", "-C", tmp_path / "workspace", "watch", "--every", "2s")

    watch = start()
    eventually((marks / "0").exists)
    second = processes.start("second", "qtuning", "-C", tmp_path / "workspace", "watch")
    assert second.wait(120) == 2
    assert "Another `qtuning watch`" in processes.output("second")
    watch.terminate()
    assert watch.wait(120) == 0
    assert not (marks / "0").exists()

    watch = start()
    for death in range(ATTEMPTS):
        eventually((marks / str(death)).exists)
        (tick,) = children(watch, "prefect.engine")
        tick.kill()
    eventually(lambda: stream.status().tasks == ["good"], pause=1)
    assert "died 3 times" in stream.status().held_reasons["fatal"]
    assert processes.output("watch").count("status code: -9") == ATTEMPTS

    stream.add("long", rows(2), settings={"train.steps": 100_000})
    eventually((marks.parent / "3/0").exists)
    address = re.findall(r"UI: (\S+)", processes.output("watch"))[-1]
    due = {"state": {"type": {"any_": ["SCHEDULED"]}}, "expected_start_time": {"before_": str(datetime.now(UTC))}}
    auth = login(next(tmp_path.glob("workspace/.qtuning/prefect/*/password")))
    count = partial(httpx.post, f"{address}/api/flow_runs/count", json={"flow_runs": due}, auth=auth, timeout=60)
    eventually(lambda: count().json() <= 1, pause=1)
    started = children(watch)
    watch.kill()
    eventually(lambda: all(map(is_gone, started)), 60)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--every", "5"], "a number and a unit"),
        (["--every", "0s"], "too often"),
        (["--every", "5s", "--cron", "* * * * *"], "Give one of them"),
        (["--cron", "hourly"], "not a cron schedule"),
        (["--source", "nowhere"], "is not a folder"),
        (["--source", "."], "holds the store"),
        (["--source", "ftp://127.0.0.1/tasks"], "cannot be at ftp://"),
        (["--rev", "main"], "Give the repository with --repo"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(tmp_path, monkeypatch, options, cause):
    new_stream(tmp_path)
    monkeypatch.chdir(tmp_path)
    result = cli("watch", *options)
    assert (result.code, cause in result.err) == (2, True)
    assert not (tmp_path / ".qtuning/prefect").exists()
