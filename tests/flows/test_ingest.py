"""`qtuning ingest` on the user's Prefect server, and on none."""

import sys
from uuid import UUID

import pytest
from prefect import settings
from prefect.client.schemas.filters import FlowRunFilter

from qtuning.errors import SettingError, StoreError, StoreUnavailableError
from qtuning.flows import events, recheck
from qtuning.store.folder import Folder
from tests.flows.processes import children, eventually, is_gone
from tests.flows.server import events_of
from tests.streams import cli, new_stream, rows, teach


def test_a_run_shows_its_tasks_scores_events_and_what_it_held(api, tmp_path, monkeypatch):
    monkeypatch.setattr(recheck, "TASK_RUNS", 2)
    stream = new_stream(tmp_path)
    teach(stream, "a", "b", "c")
    stream.add("good", rows(1))
    stream.add(
        "poor", {"train": rows()["train"], "test": [{"text": "red", "label": "unseen"}]}, settings={"gate.min_score": 1}
    )
    learned, _ = stream.ingest()
    assert not any(logged.carried for logged in learned.scores.values())

    (run_id,) = {entry.flow_run for entry in stream.log()[-2:]}
    run = api.read_flow_run(UUID(run_id))
    assert (run.name, run.state.name, run.state.is_failed()) == ("learn good, poor", "Held", True)
    ours = FlowRunFilter(id={"any_": [run_id]})
    stages = {"pull good", "make room for good", "train good", "recheck a, c", "recheck b", "publish good", "hold poor"}
    eventually(lambda: stages <= {task.name for task in api.read_task_runs(flow_run_filter=ours)}, 60)

    artifacts = {artifact.description: artifact.data for artifact in api.read_artifacts(flow_run_filter=ours)}
    assert f"| `good` | {learned.scores['good'].score:.3f} |" in artifacts["Revision 4"]
    assert "    revision 5: poor is held. `qtuning status` gives the reason." in artifacts["Revision 5"]

    stream.rollback(3)
    sent = eventually(lambda: (found := events_of(api, stream.status().store))[7:] and found[3:], 60)
    assert [(event["event"], event["payload"]["task"], event["payload"].get("revision")) for event in sent] == [
        ("qtuning.task.arrived", "good", None),
        ("qtuning.task.arrived", "poor", None),
        ("qtuning.task.learned", "good", 4),
        ("qtuning.task.held", "poor", 5),
        ("qtuning.stream.rolled-back", None, 6),
    ]


@pytest.mark.parametrize("fault", [StoreUnavailableError, StoreError])
def test_only_a_passing_fault_of_the_store_is_retried(api, tmp_path, monkeypatch, fault):
    stream = new_stream(tmp_path)
    stream.add("task", rows())
    faults = [fault("The store is away.")]

    def read(self, key, real=Folder.read):
        if faults and key == "log/00000001.json":
            raise faults.pop()
        return real(self, key)

    # The write is refused, and reading it back meets the fault.
    def create(self, key, data, real=Folder.create):
        return False if faults and key == "log/00000001.json" else real(self, key, data)

    monkeypatch.setattr(Folder, "read", read)
    monkeypatch.setattr(Folder, "create", create)
    result = cli("-C", tmp_path, "ingest")
    assert not faults
    if fault is StoreUnavailableError:
        assert (result.code, stream.status().tasks) == (0, ["task"])
        assert api.read_flow_run(UUID(stream.log()[-1].flow_run)).state.is_completed()
    else:
        assert (result.code, result.err, stream.status().pending) == (1, "error: The store is away.\n", ["task"])


def test_cuda_without_a_gpu_fails_and_holds_nothing(api, tmp_path):
    stream = new_stream(tmp_path, device="cuda:99")
    stream.add("task", rows())
    for command in ("ingest", "watch"):
        result = cli("-C", tmp_path, command)
        assert (result.code, "GPUs here. Set device=auto" in result.err) == (2, True)
    assert stream.status().pending == ["task"]


def test_a_task_runner_that_is_unknown_or_not_installed_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "prefect_ray", None)
    for value, cause in (("spark", "Give dask or ray"), ("ray", "needs prefect-ray")):
        monkeypatch.setenv("QTUNING_TASK_RUNNER", value)
        with pytest.raises(SettingError, match=cause):
            recheck.cluster_runner()


def test_an_event_that_cannot_be_sent_is_only_a_warning(api, prefect_server, tmp_path):
    stream = new_stream(tmp_path)
    with settings.temporary_settings({settings.PREFECT_API_URL: f"{prefect_server[0]}/nowhere"}):
        added = stream.add("task", rows())
    assert "did not take the event qtuning.task.arrived" in added.warnings[-1]
    assert stream.status().pending == ["task"]


def test_an_api_counts_as_configured_by_the_variable_or_the_active_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    assert not events.api_is_configured()
    (tmp_path / "profiles.toml").write_text('active = "a"\n[profiles.a]\nPREFECT_API_URL = "url"\n[profiles.b]\n')
    assert events.api_is_configured()
    monkeypatch.setenv("PREFECT_PROFILE", "b")
    assert not events.api_is_configured()
    monkeypatch.setenv("PREFECT_API_URL", "url")
    assert events.api_is_configured()


def test_a_killed_ingest_leaves_no_scratch_server(tmp_path, processes):
    new_stream(tmp_path / "workspace").add("task", rows())
    ingest = processes.start("ingest", "qtuning", "-C", tmp_path / "workspace", "ingest")
    (server,) = eventually(lambda: children(ingest, "local_server"))
    (database,) = eventually(lambda: list((tmp_path / "ingest/tmp").glob("qtuning-scratch-*/files/prefect.db")))
    ingest.kill()
    eventually(lambda: is_gone(server), 60)
    assert not database.parents[1].exists()
