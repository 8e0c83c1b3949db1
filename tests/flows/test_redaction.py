"""Prefect is told nothing that quotes a row or a label."""

import json
import pickle

import pytest
from prefect import settings
from prefect.logging.handlers import APILogHandler

from qtuning.errors import DataError, StoreError
from qtuning.flows import deployed
from qtuning.flows.internals import deliver_events
from qtuning.flows.redaction import Redacted
from qtuning.operations.ingest import stages
from tests.drops import put, task_csv
from tests.flows.processes import eventually
from tests.streams import new_stream, rows

MARKER = "zoe" + "4711"


def everything_on(api):
    """All that the server has recorded, as text."""
    APILogHandler().flush()
    deliver_events()
    kinds = ("logs", "flow_runs", "task_runs", "artifacts", "events")
    newest = {"logs": {"sort": "TIMESTAMP_DESC"}, "events": {"limit": 50}}
    return json.dumps([api.request("POST", f"/{kind}/filter", json=newest.get(kind, {})).json() for kind in kinds])


def test_no_reason_warning_or_exception_reaches_prefect_and_the_caller_gets_them_all(api, tmp_path, monkeypatch):
    def fail(error):
        def train(*_, **__):
            raise error from ValueError(MARKER)

        monkeypatch.setattr(stages, "train", train)

    stream, printed = new_stream(tmp_path / "workspace"), []
    monkeypatch.setattr(deployed, "_print_line", printed.append)
    monkeypatch.setattr(deployed, "_end_with", lambda _: None)
    monkeypatch.setattr(deployed.signal, "signal", lambda *_: None)
    put(tmp_path / "drop", "broken.csv", f"{MARKER},x,y\nred,colour,z\n".encode())
    put(tmp_path / "drop", "rare.csv", task_csv() + f"a rare one,{MARKER}\n".encode())
    eager = {settings.PREFECT_LOGGING_TO_API_ENABLED: True, settings.PREFECT_LOGGING_LOG_PRINTS: True}
    with settings.temporary_settings(eager):
        source = {"location": str(tmp_path / "drop"), "settle": 0}
        assert deployed.watch(str(tmp_path / "workspace"), source, return_state=True).name == "Held"
        assert {line.split()[0] for line in printed if MARKER in line} == {"revision", "warning:"}

        stream.add("held", rows(1))
        fail(DataError(f"The label {MARKER} is wrong."))
        assert MARKER in stream.ingest(on_outcome=print)[0].reason

        stream.add("waits", rows(2))
        fail(KeyError(MARKER))
        with pytest.raises(KeyError, match=MARKER):
            stream.ingest()
        state = deployed.ingest(stream.status().store, return_state=True)
        assert state.message.startswith("KeyError.") and "in train" in state.message

        fail(StoreError("The bucket of the last run is full."))
        assert (
            deployed.ingest(stream.status().store, return_state=True).message == "The bucket of the last run is full."
        )
        told = eventually(lambda: (text := everything_on(api)).count("of the last run is full") > 3 and text, 60)
    assert "held is held" in told and "KeyError" in told and MARKER not in told


def test_a_pickled_error_keeps_its_class_and_loses_its_message():
    data = pickle.dumps(Redacted(DataError(MARKER)))
    assert MARKER.encode() not in data and type(pickle.loads(data).original) is DataError
