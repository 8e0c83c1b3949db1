import contextlib
import shutil
import threading
from dataclasses import dataclass
from datetime import timedelta

import httpx
import pytest

from qtuning import Stream
from qtuning.operations.recording.folder import Recording
from qtuning.serving import follower as follower_module
from qtuning.serving.access import Access
from qtuning.serving.app import make_app
from qtuning.serving.follower import Follower
from qtuning.serving.recorder import Recorder
from qtuning.serving.server import listen, make_server, url_of
from qtuning.serving.service import Service
from qtuning.workspace.workspace import Workspace
from tests.browser import MARKUP
from tests.streams import drain, new_stream, rows
from tests.tiny import tiny_task


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """Revisions 1 to 4 learn a, b (a label is markup), pairs, and a again from other rows."""
    folder = tmp_path_factory.mktemp("serving") / "original"
    stream = new_stream(folder)
    stream.add("a", rows(1))
    stream.add("b", [row | {"label": row["label"].replace("animal", MARKUP)} for row in tiny_task(24).to_pylist()])
    stream.add("pairs", tiny_task(24, pairs=True))
    stream.add("a", rows(2), replace=True)
    drain(stream)
    return folder


@pytest.fixture
def stream(original, tmp_path):
    """A copy for the test to change. Its store is `tmp_path / "writer" / "store"`."""
    return Stream(shutil.copytree(original, tmp_path / "writer"))


@dataclass
class Running:
    http: httpx.Client
    service: Service
    uvicorn: object
    thread: threading.Thread

    def stop(self):
        """Returns its port, which is free again."""
        self.uvicorn.should_exit = True
        self.thread.join()
        return self.http.base_url.port

    def predict(self, *items, **fields):
        """Each item is a task and a text, and perhaps a second text."""
        named = [dict(zip(("task", "text", "text_pair"), item, strict=False)) for item in items]
        return self.http.post("/v1/predict", json={"items": named, **fields})

    def correct(self, *items, **fields):
        """Each item is a task, a text and a label."""
        named = [dict(zip(("task", "text", "label"), item, strict=True)) for item in items]
        return self.http.post("/v1/feedback", json={"items": named}, **fields)

    def poll(self):
        self.service.follower.poll()

    def metric(self, name, **labels):
        return self.service.metrics.registry.get_sample_value(f"qtuning_{name}", labels)


@pytest.fixture
def serve(stream, tmp_path, monkeypatch):
    """Starts a real server on loopback, in a workspace of its own. It polls when told to, unless given `poll`."""
    folders = (tmp_path / name for name in ("server", "second", "third", "fourth"))

    def start(
        *,
        at=None,
        access=None,
        max_prompts=8,
        max_waiting=2048,
        max_tokens=10**6,
        poll=3600,
        store=None,
        any_revision=False,
        port=0,
        record=None,
        record_bytes=10**8,
    ):
        monkeypatch.setattr(follower_module, "POLL_SECONDS", poll)
        folder = next(folders)
        Stream.clone(store or stream.status().store, folder)
        follower = Follower(Workspace.open(folder), at, max_prompts, any_revision)
        recorder = record and Recorder(follower, Recording.create(record), record_bytes, timedelta(days=30))
        service = Service(follower, max_waiting, max_tokens, recorder)
        server = make_server(make_app(service, access or Access()))
        listener = cleanup.enter_context(listen("127.0.0.1", port))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(setattr, server, "should_exit", True)
        http = cleanup.enter_context(httpx.Client(base_url=url_of(listener), timeout=30, trust_env=False))
        http.get("/readyz").raise_for_status()
        return Running(http, service, server, thread)

    with contextlib.ExitStack() as cleanup:
        yield start
