"""A marker goes in by every route. After `erase`, no file that any of the processes wrote holds it."""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pyarrow.parquet as pq
import pytest

from qtuning import Stream
from qtuning.flows.local_server import local_server
from tests.drops import put, task_csv
from tests.flows.processes import eventually, kill_tree
from tests.operations.watch.test_repository import commit, git
from tests.streams import new_stream

pytestmark = pytest.mark.slow
MARKER = "zoe" + "4711"
WORKER = "import sys; from qtuning.flows.deployed import ingest; ingest(sys.argv[1])"


def marked_csv(seed):
    """The marker is in a text, and is a label that is rare enough for a warning."""
    return task_csv(seed) + f"red {MARKER} blue,colour\na rare one,{MARKER}\n".encode()


def holders(folder):
    """The files that hold the marker, in their name, as bytes, in Parquet or in a git repository."""
    found = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # A running process has removed it.
            data = path.read_bytes() if path.is_file() else b""
            if data.startswith(b"PAR1"):
                data += str(pq.read_table(path).to_pylist()).encode()
            if path.name == ".git":
                data = git(path.parent, "log", "--all", "--patch").encode()
            if MARKER.encode() in os.fsencode(path.name) + data:
                found.append(path.relative_to(folder))
    return found


def test_after_an_erasure_no_file_that_any_process_wrote_holds_the_marker(tmp_path, processes):
    sources, machine = tmp_path / "sources", tmp_path / "machine"
    workspace = machine / "workspace"
    places = ("HOME", "XDG_CACHE_HOME", "TMPDIR", "PREFECT_HOME", "DVC_GLOBAL_CONFIG_DIR", "DVC_SITE_CACHE_DIR")
    variables = {name: str(machine / name) for name in places}
    for folder in variables.values():
        Path(folder).mkdir(parents=True)
    put(machine / "DVC_GLOBAL_CONFIG_DIR", "config", f"[cache]\ndir = {machine / 'shared-cache'}\n".encode())

    def run(*arguments, codes=(0,), folder=workspace, environment=variables):
        command = [sys.executable, "-m", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode in codes, done.stderr

    def start(name, *arguments):
        return processes.start(name, "qtuning", "-C", workspace, name, *arguments, **variables)

    stream = new_stream(workspace)
    put(sources, "added.csv", marked_csv(1))
    run("qtuning", "add", "added", shutil.make_archive(sources / "added", "zip", sources, "added.csv"))
    run("qtuning", "ingest")

    repository = sources / "repository"
    put(repository, "tasks/in-git.csv", marked_csv(2))
    put(repository, "tasks/in-dvc.csv", marked_csv(3))
    git(repository, "init")
    for words in (["init"], ["remote", "add", "-d", "data", sources / "remote"], ["add", "tasks/in-dvc.csv"], ["push"]):
        run("dvc", *words, folder=repository, environment={"DVC_SITE_CACHE_DIR": str(sources / "site")})
    commit(repository)
    run("qtuning", "watch", "--once", "--repo", repository.as_uri(), "--source", "tasks")

    put(sources / "drop", "broken.csv", f"{MARKER},x,y\nred,colour,z\n".encode())
    put(sources / "drop", "watched.csv", marked_csv(4))
    watch = start("watch", "--source", sources / "drop", "--settle", "0s", "--every", "1d")
    eventually(lambda: "learned watched" in processes.output("watch"), 600)
    assert MARKER in processes.output("watch") and MARKER in stream.status().held_reasons["broken"]

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start("serve", "--port", port)

    def ask():
        with suppress(httpx.TransportError):
            body = {"items": [{"task": "added", "text": f"my name is {MARKER}"}]}
            return httpx.post(f"http://127.0.0.1:{port}/v1/predict", json=body, timeout=60).text

    assert MARKER in eventually(ask)
    run("dvc", "pull")

    put(sources, "killed.csv", marked_csv(5))
    run("qtuning", "add", "killed", sources / "killed.csv", "--set", "train.steps=100000")
    with local_server(machine / "own-prefect-server") as (url, password):
        own = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password, "TMPDIR": variables["TMPDIR"]}
        put(tmp_path / "worker", "worker.py", WORKER.encode())
        worker = processes.start("worker", "worker", workspace / "store", **variables | own)
        eventually(lambda: holders(machine / "TMPDIR"), 600, pause=1)
        kill_tree(worker)

    before = {str(path) for path in holders(machine)}
    for place in ("TMPDIR/", "workspace/store/files/", "workspace/store/dvc/", "workspace/.dvc/", "workspace/lineage/"):
        assert any(path.startswith(place) for path in before), place
    assert not [path for path in before if re.search("prefect|shared-cache", path, re.I)]

    run("qtuning", "erase", "--containing", MARKER, "--yes")
    assert holders(machine) == []
    assert watch.is_running() and "label" in ask() and Stream(workspace).verify().ok
    assert set(stream.status().tasks) == {"added", "in-git", "in-dvc", "watched"}
