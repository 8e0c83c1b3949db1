"""Proxies, limits, pipes, and the user's own flows."""

import ast
import asyncio
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from uuid import UUID

import httpx
import pytest
from prefect import flow, settings
from prefect.logging.configuration import setup_logging
from prefect.states import Scheduled

from qtuning import QTuningError
from qtuning.cli import terminal
from qtuning.flows import internals, launcher, local_server
from tests.drops import put
from tests.flows.processes import eventually
from tests.flows.server import NEVER, new_pool
from tests.streams import cli, new_stream, rows, teach

PUBLIC = {
    *("artifacts", "cache_policies", "client.schemas", "client.schemas.filters", "client.schemas.objects", "context"),
    *("deployments", "deployments.runner", "events", "exceptions", "runner", "runtime", "schedules", "settings"),
    *("states", "task_runners", "types.entrypoint", ""),
}
"""The modules of Prefect's SDK reference that we use."""
OWN_FLOW = """
import asyncio, sys
from prefect import flow
from qtuning import Stream

async def cell():
    return Stream(sys.argv[1]).ingest()

print([outcome.kind for outcome in asyncio.run(cell())])
Stream(sys.argv[1]).add("second", Stream(sys.argv[1]).rows("first"))
print([outcome.kind for outcome in flow(lambda: Stream(sys.argv[1]).ingest(), name="theirs")()])
"""


@pytest.fixture
def dead_proxy():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        yield {"HTTP_PROXY": url, "http_proxy": url, "NO_PROXY": "", "no_proxy": ""}


def test_only_one_module_uses_prefect_s_internals():
    for path in set(Path(internals.__file__).parent.glob("*.py")) - {Path(internals.__file__)}:
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        used = {node.module[8:] for node in nodes if node.module.startswith("prefect")}
        assert used <= PUBLIC and "client.request(" not in path.read_text(), path


def test_the_internals_have_not_moved(api, monkeypatch):
    """The server and the events are in every other test."""
    run = api.create_flow_run(flow(lambda: None, name="late"))
    api.set_flow_run_state(run.id, Scheduled(), force=True)
    internals.delete_unclaimed(api, [str(run.id)])
    assert run.id not in {one.id for one in api.read_flow_runs()}
    internals.deliver_events()
    with monkeypatch.context() as patch:
        patch.setattr(logging.getLogger(), "handlers", [])
        setup_logging(incremental=False)
        assert len(list(internals.console_handlers())) == 1


def test_within_the_user_s_flow_it_is_a_subflow_on_their_server_even_under_a_running_loop(api, tmp_path, monkeypatch):
    stream = new_stream(tmp_path)
    stream.add("task", rows())

    @flow
    async def theirs():
        with settings.temporary_settings(restore_defaults=[settings.PREFECT_API_URL]), monkeypatch.context() as patch:
            patch.delenv("PREFECT_API_URL")
            patch.setattr(launcher, "own_server", None)
            with launcher.prefect_api() as is_users:
                assert is_users
        return stream.ingest()

    assert [outcome.kind for outcome in asyncio.run(theirs())] == ["learn"]
    assert api.read_flow_run(UUID(stream.log()[-1].flow_run)).parent_task_run_id


def test_our_own_server_is_reached_past_a_proxy(prefect_server, dead_proxy, monkeypatch):
    for name, value in (dead_proxy | {"no_proxy": "corp.test"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{prefect_server[0]}/health")
    local_server._pass_proxies_by()
    assert httpx.get(f"{prefect_server[0]}/health").is_success and os.environ["NO_PROXY"] == "corp.test,127.0.0.1"


def test_a_server_that_cannot_start_gives_its_own_cause(tmp_path, monkeypatch):
    put(tmp_path, "password", b"qtuning:password")
    put(tmp_path, "prefect.db", b"This is no database, and is long enough for SQLite to see that." * 9)
    with (
        pytest.raises(QTuningError, match=r"own Prefect server failed \(.*not a database") as failure,
        settings.temporary_settings({settings.PREFECT_CLIENT_MAX_RETRIES: 0}),
        launcher.own_server(tmp_path),
    ):
        launcher.require_api()
    assert "PREFECT_API_URL" not in str(failure.value)


def test_a_pipe_gets_a_line_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "QUIET_SECONDS", 0.01)
    with terminal.progress_bar("starting") as progress:
        progress("tickets", 3, 9)
        eventually(
            lambda: re.search(r"still at work after \d+ s: training tickets: update 3 of 9", capsys.readouterr().err),
            30,
            0.05,
        )


def test_deploy_says_what_a_plan_s_limit_means(api, tmp_path, monkeypatch):
    new_stream(tmp_path)
    pool, send, made = new_pool(api), httpx.Client.send, []

    def limited(client, request, **options):
        if request.method == "POST" and request.url.path.endswith("/deployments/") and (made.append(1) or made[1:]):
            detail = {"detail": "You have reached the maximum number of deployments for your workspace."}
            return httpx.Response(403, json=detail, request=request)
        return send(client, request, **options)

    monkeypatch.setattr(httpx.Client, "send", limited)
    run = cli("-C", tmp_path, "deploy", "--pool", pool, "--cron", NEVER)
    assert run.code == 1
    assert re.search("maximum number of deployments.*needs 3 deployments.*so far: qtuning-ingest/", run.err)


@pytest.mark.parametrize("command", [["ingest"], ["watch"], ["deploy", "--pool", "any"]], ids=lambda words: words[0])
def test_wrong_credentials_get_one_line(api, tmp_path, monkeypatch, command):
    new_stream(tmp_path).add("task", rows())
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with settings.temporary_settings({settings.PREFECT_API_AUTH_STRING: "me:mistyped"}):
        run = cli("-C", tmp_path, *command)
    (line,) = run.err.splitlines()
    assert run.code == 1 and "refused the credentials (401). Set PREFECT_API_AUTH_STRING" in line


def test_the_runs_of_a_server_from_before_passwords_go_at_an_erasure_and_today_s_stay(tmp_path):
    stream, homes = new_stream(tmp_path), tmp_path / ".qtuning/prefect"
    teach(stream, "a")
    for name in ("old/prefect.db", "old/prefect.db-wal", "new/prefect.db", "new/password"):
        put(homes, name, b"content")
    stream.erase("a")
    assert {path.parent.name for path in homes.glob("*/prefect.db*")} == {"new"}


@pytest.mark.slow
def test_with_no_server_it_runs_in_a_notebook_and_in_the_user_s_flow(tmp_path):
    new_stream(tmp_path).add("first", rows())
    run = subprocess.run([sys.executable, "-c", OWN_FLOW, tmp_path], capture_output=True, text=True)
    assert run.stdout.splitlines()[-2:] == ["['learn']"] * 2 and "never awaited" not in run.stderr, run.stderr


@pytest.mark.slow
def test_a_limit_on_file_size_is_named(tmp_path):
    new_stream(tmp_path).add("task", rows())
    command = ["sh", "-c", 'ulimit -f 100; exec "$@"', "sh", sys.executable, "-m", "qtuning", "-C", tmp_path, "ingest"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, "size of a file" in run.stderr, "PREFECT_API_URL" in run.stderr) == (1, True, False), (
        run.stderr
    )


@pytest.mark.slow
@pytest.mark.parametrize("server", ["ours", "theirs"])
def test_ctrl_c_is_no_death_and_leaves_no_deployment(tmp_path, request, dead_proxy, server):
    folder, api = tmp_path / "${x} {{y}} ?%", request.getfixturevalue("api") if server == "theirs" else None
    stream = new_stream(folder)
    stream.add("long", rows(), settings={"train.steps": 100_000})
    command, mark = [sys.executable, "-m", "qtuning", "-C", folder, "watch"], folder / ".qtuning/attempts/1/0"
    environment = os.environ | ({} if api else dead_proxy)
    with subprocess.Popen(command, env=environment, process_group=0, stderr=subprocess.PIPE, text=True) as watch:
        try:
            eventually(lambda: mark.exists() or watch.poll() is not None)
            time.sleep(20)
            os.killpg(watch.pid, signal.SIGINT)
            said = watch.communicate(timeout=120)[1]
        finally:
            watch.kill()
    assert (watch.returncode, mark.exists(), said.strip(), stream.status().pending) == (0, False, "Stopped.", ["long"])
    assert not api or [one for one in api.read_deployments() if one.parameters.get("workspace") == str(folder)] == []
