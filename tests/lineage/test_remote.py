"""No command of DVC's reaches the record, and DVC keeps no rows where an erasure would miss them."""

import json
import shutil
from pathlib import Path

import pytest
from dvc.repo import Repo

from qtuning import Stream
from qtuning.errors import StoreError
from qtuning.store.backend import open_backend
from qtuning.store.folder import Folder
from tests.streams import answers, drain, new_stream, rows, teach, workspace_of

OLD_CONFIG = """\
[core]
no_scm = True
remote = store
[remote "store"]
url = {url}
jobs = 3
"""


@pytest.fixture(autouse=True)
def shared_cache(tmp_path, monkeypatch):
    """DVC's global config names a cache that all of the user's repositories share."""
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    monkeypatch.setenv("DVC_GLOBAL_CONFIG_DIR", str(tmp_path / "global"))
    (tmp_path / "global").mkdir()
    (tmp_path / "global/config").write_text(f"[cache]\ndir = {tmp_path / 'shared'}\n")
    return tmp_path / "shared"


def record(url):
    backend = open_backend(url)
    return {key: backend.read(key) for key in backend.keys("") if not key.startswith("dvc/")}


def pulls_cleanly(folder):
    with Repo(str(folder)) as repo:
        repo.pull()
        return repo.status() == {} and bool(list(folder.glob("lineage/data/*/train.parquet")))


def push_and_collect(folder):
    """Pushes a file of the user's own, and then has DVC collect the garbage of a view that names nothing."""
    (folder / "mine.txt").write_text("mine")
    with Repo(str(folder)) as repo:
        repo.add(str(folder / "mine.txt"))
        repo.push(run_cache=True)
        repo.gc(cloud=True, workspace=True, force=True)
    shutil.rmtree(folder / "lineage")
    (folder / "dvc.yaml").write_text("stages: {}\n# push: false\n")
    with Repo(str(folder)) as repo:
        repo.gc(cloud=True, workspace=True, force=True)


def test_gc_and_push_leave_the_record_alone_and_verify_restores_the_remote(store_url, tmp_path, shared_cache):
    stream = new_stream(tmp_path / "first", store_url)
    teach(stream, "a")
    before = record(store_url)
    assert pulls_cleanly(tmp_path / "first")
    push_and_collect(tmp_path / "first")
    assert len(list(open_backend(store_url).keys("dvc/files/"))) == 1
    assert record(store_url) == before

    assert stream.verify().ok and pulls_cleanly(tmp_path / "first")
    assert answers(Stream.clone(store_url, tmp_path / "clone"), "a") == answers(stream, "a")
    assert not [path for path in shared_cache.rglob("*") if path.is_file()]


def test_a_stale_clone_pushes_no_erased_file_back(store_url, tmp_path):
    stream = new_stream(tmp_path / "first", store_url)
    stream.add("a", {**rows(), "test": [*rows()["test"].to_pylist(), {"text": "red zoe", "label": "colour"}]})
    drain(stream)
    Stream.clone(store_url, tmp_path / "stale")
    assert pulls_cleanly(tmp_path / "stale")
    key, backend = workspace_of(stream).store.inbox.get(1).data.test.key, open_backend(store_url)
    assert backend.copies(key) == 2

    stream.erase(containing="zoe")
    with Repo(str(tmp_path / "stale")) as repo:
        assert repo.push() == 0
    assert backend.copies(key) == 0 and stream.verify().ok


def test_an_erased_file_that_is_only_left_in_the_remote_is_reported_and_deleted(tmp_path, shared_cache):
    stream = new_stream(tmp_path / "workspace")
    teach(stream, "a")
    store = workspace_of(stream).store
    ref = store.inbox.get(1).data.train
    data = store.backend.read(ref.key)
    (shared_cache / ref.key).parent.mkdir(parents=True)
    (shared_cache / ref.key).write_bytes(data)  # As an ingest of qtuning 0.2 left it.
    stream.erase("a")
    assert not (shared_cache / ref.key).exists()

    store.backend.create(f"dvc/{ref.key}", data)
    assert [damage.key for damage in stream.verify().damaged] == [ref.key]
    stream.erase("a")
    assert not store.backend.exists(f"dvc/{ref.key}")


def test_any_command_moves_an_old_workspace_s_remote_off_the_record(tmp_path):
    store = shutil.copytree(Path(__file__).parents[1] / "golden/format1/minilm/store", tmp_path / "store")
    folder, before = tmp_path / "old", record(str(store))
    Stream.clone(store, folder)
    shutil.rmtree(store / "dvc")
    (folder / ".dvc/config").write_text(OLD_CONFIG.format(url=store))
    (folder / "dvc.yaml").write_text((folder / "dvc.yaml").read_text().replace(":\n            push: false", ""))
    pointer = folder / "lineage/data/1.dvc"
    pointer.write_text(pointer.read_text().replace('"push": false', '"push": true'))

    Stream(folder).status()
    assert not any(out["push"] for out in json.loads(pointer.read_text())["outs"])
    assert "jobs = 3" in (folder / ".dvc/config").read_text() and pulls_cleanly(folder)
    push_and_collect(folder)
    assert record(str(store)) == before


def test_who_cannot_write_to_the_store_pulls_from_a_remote_in_the_workspace(tmp_path, monkeypatch):
    def refuse(*_):
        raise StoreError("Permission denied.")

    teach(new_stream(tmp_path / "first", tmp_path / "store"), "a")
    shutil.rmtree(tmp_path / "store/dvc")
    before = record(str(tmp_path / "store"))
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "duplicate", refuse)
        auditor = Stream.clone(tmp_path / "store", tmp_path / "audit")
        assert auditor.verify().ok and pulls_cleanly(tmp_path / "audit")
    push_and_collect(tmp_path / "audit")
    assert record(str(tmp_path / "store")) == before

    assert auditor.verify().ok and pulls_cleanly(tmp_path / "audit")
    assert not (tmp_path / "audit/.qtuning/remote").exists()


def test_a_repair_heals_the_remote_s_link_to_the_damaged_file(tmp_path):
    stream = new_stream(tmp_path / "workspace")
    teach(stream, "a")
    backup = shutil.copytree(tmp_path / "workspace/store", tmp_path / "backup")
    path = tmp_path / "workspace/store" / workspace_of(stream).store.inbox.get(1).data.train.key
    path.chmod(0o644)
    path.write_bytes(b"damaged")
    assert stream.verify(repair_from=backup).ok and pulls_cleanly(tmp_path / "workspace")
