"""Real servers, workers and clusters. These take minutes."""

import os
import socket
import sys
import time
from uuid import UUID

import pytest
from prefect import get_client, settings

from qtuning.flows.launcher import own_server, require_api
from tests.drops import ONE_LABEL, put, task_csv
from tests.flows.processes import eventually, kill_tree
from tests.flows.server import NEVER, events_of, new_pool, runs_of
from tests.streams import cli, new_stream, rows, teach

pytestmark = pytest.mark.slow


def test_two_pools_learn_a_bucket_although_the_training_worker_is_killed(api, bucket, processes, tmp_path):
    stream = new_stream(tmp_path / "workspace", f"{bucket}/store", train__steps=100)
    cpu, gpu = new_pool(api), new_pool(api)
    for name, data in (("a-first", task_csv(1)), ("b-broken", ONE_LABEL), ("c-second", task_csv(2))):
        put(f"{bucket}/drop", f"{name}.csv", data)

    def start_worker(name, pool):
        return processes.start(name, "prefect", "worker", "start", "--pool", pool, PREFECT_WORKER_QUERY_SECONDS="3")

    start_worker("scheduler", cpu)
    trainer = start_worker("trainer", gpu)
    deployed = cli(
        *("-C", tmp_path / "workspace", "deploy", "--pool", cpu, "--gpu-pool", gpu, "--json"),
        *("--source", f"{bucket}/drop", "--every", "30s", "--settle", "1s"),
        *("--job-variable", f"working_dir={tmp_path / 'scheduler'}"),
        *("--gpu-job-variable", f"working_dir={tmp_path / 'trainer'}"),
    )
    assert deployed.code == 0, deployed.err
    ingest, train, _, verify = (deployment["id"] for deployment in deployed.json)

    eventually(lambda: runs_of(ingest, "PENDING", "RUNNING"), pause=1)
    api.pause_deployment(ingest)  # One tick must be enough.

    def at_work():
        return [run for run in runs_of(train, "RUNNING") if any(tag.startswith("qtuning:") for tag in run.tags)]

    (killed,) = eventually(at_work, 900, pause=0.5)
    kill_tree(trainer)
    assert stream.status().tasks == []
    start_worker("trainer", gpu)

    (held,) = eventually(lambda: runs_of(ingest, "FAILED"), 900, pause=2)
    assert (held.name, held.state.name) == ("learn a-first, b-broken, c-second", "Held")
    log = stream.log()[1:]
    assert [(entry.kind, entry.task) for entry in log] == [
        ("learn", "a-first"),
        ("hold", "b-broken"),
        ("learn", "c-second"),
    ]
    assert {entry.flow_run for entry in log} == {str(held.id)}
    assert (stream.status().held, stream.status().pending) == (["b-broken"], [])
    assert stream.verify().ok

    assert [run.id for run in runs_of(train, "CRASHED")] == [killed.id]
    assert sorted(run.name for run in runs_of(train, "COMPLETED")) == ["train a-first", "train c-second"]
    assert killed.parameters == {"store": f"{bucket}/store", "revision": 0, "arrival": 1, "machine": {}}
    names = eventually(lambda: [event["event"] for event in events_of(api, f"{bucket}/store")][2:])
    assert names == ["qtuning.task.learned"]

    api.create_flow_run_from_deployment(verify)
    (checked,) = eventually(lambda: runs_of(verify, "COMPLETED", "FAILED", "CRASHED"), pause=2)
    assert checked.state.is_completed()
    assert stream.status().revision == 3


HELD_BACK = """
import functools, os, time
from qtuning.operations.ingest.stages import Stages

@functools.wraps(Stages.train)  # Prefect names the task run after an argument.
def train(self, *arguments, real=Stages.train):
    open(os.environ["SIGNS"] + "/training", "a").write("x")
    while not os.path.exists(os.environ["SIGNS"] + "/go on"):
        time.sleep(0.2)
    return real(self, *arguments)

Stages.train = train
"""
LEASE_RENEWAL_SECONDS = 225
"""Prefect renews a lease of 300 seconds after three quarters of it, and cancels a run whose lease is gone."""


def test_a_long_deployed_run_survives_a_restart_of_prefect_s_server(processes, tmp_path):
    stream, home = new_stream(tmp_path / "workspace"), tmp_path / "server"
    stream.add("task", rows())
    put(tmp_path / "slow", "sitecustomize.py", HELD_BACK.encode())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    with own_server(home, port) as url, get_client(sync_client=True) as api:
        require_api()
        pool, path = new_pool(api), os.pathsep.join([str(tmp_path / "slow"), *filter(None, sys.path)])
        deployed = cli(
            *("-C", tmp_path / "workspace", "deploy", "--pool", pool, "--cron", NEVER, "--json"),
            *("--job-variable", f"env.PYTHONPATH={path}", "--job-variable", f"env.SIGNS={tmp_path}"),
        )
        ingest, password = deployed.json[0]["id"], settings.PREFECT_API_AUTH_STRING.value()
        access = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password}
        processes.start("worker", "prefect", "worker", "start", "--pool", pool, **access)
        first = api.create_flow_run_from_deployment(ingest)
        eventually(lambda: (tmp_path / "training").exists() or runs_of(ingest, "FAILED"), 600, pause=2)
        assert (tmp_path / "training").exists(), api.read_flow_run(first.id).state.message
        began = time.monotonic()
        second = api.create_flow_run_from_deployment(ingest)
        eventually(lambda: len(runs_of(ingest, "RUNNING")) == 2, pause=2)

    time.sleep(75)  # Both runs miss two heartbeats.
    with own_server(home, port), get_client(sync_client=True) as api:
        require_api()
        time.sleep(max(began + LEASE_RENEWAL_SECONDS + 30 - time.monotonic(), 120))
        assert api.read_flow_run(first.id).state.name == "Running"
        (tmp_path / "go on").touch()
        eventually(lambda: not runs_of(ingest, "RUNNING"), pause=2)
        assert [api.read_flow_run(run.id).state.message for run in (first, second)] == [
            "Learned task.",
            "Nothing waits.",
        ]
    assert (tmp_path / "training").read_text() == "x" and UUID(stream.log()[-1].flow_run) == first.id


def test_earlier_tasks_are_scored_on_a_dask_cluster(api, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    stream = new_stream(tmp_path)
    before = teach(stream, "first", "second", "third")[-1].scores
    stream.add("fourth", rows())
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster) as dask:
        monkeypatch.setenv("QTUNING_TASK_RUNNER", f"dask={cluster.scheduler_address}")
        (outcome,) = stream.ingest()
        executed = dask.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(executed.values()) == 3
    assert all(executed.values())
    assert {name: outcome.scores[name] for name in before} == before
