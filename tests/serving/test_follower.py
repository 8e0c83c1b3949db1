import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import pytest

from qtuning.serving import follower as follower_module
from qtuning.store.backend import open_backend
from qtuning.store.folder import Folder
from tests.streams import teach, workspace_of

TEXT = "the cat is red"


def answer_of(stream, task, at):
    return {"revision": at, "results": stream.predict(task, [TEXT], at=at)}


def test_a_task_that_is_rolled_back_under_its_name_answers_from_its_old_prompt(serve, stream):
    server = serve()
    assert server.predict(("a", TEXT)).json() == answer_of(stream, "a", 4)
    stream.rollback(1)
    server.poll()
    assert server.predict(("a", TEXT)).json() == answer_of(stream, "a", 5)
    assert answer_of(stream, "a", 5)["results"] != answer_of(stream, "a", 4)["results"]
    gone = server.predict(("b", TEXT))
    assert (gone.status_code, "It is held" in gone.text) == (404, True)
    assert [task["name"] for task in server.http.get("/v1/tasks").json()["tasks"]] == ["a"]


def test_under_load_it_takes_up_a_new_task_and_a_rollback_and_each_request_sees_one_revision(serve, stream):
    server, done = serve(poll=0.02), threading.Event()

    def client():
        replies = []
        while not done.wait(0.05) and len(replies) < 400:
            replies.append(server.predict(*[("a", TEXT)] * 70))
        return [*replies, server.predict(*[("a", TEXT)] * 70)]

    def until(status):
        deadline = time.monotonic() + 30
        while server.predict(("new", TEXT)).status_code != status:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(client) for _ in range(2)]
        try:
            teach(stream, "new")
            until(200)
            stream.rollback(3)
            until(404)
        finally:
            done.set()
    replies = [reply.raise_for_status().json() for client in clients for reply in client.result()]
    expected = {number: stream.predict("a", [TEXT], at=number)[0]["probabilities"] for number in (4, 5, 6)}
    assert expected[5] != pytest.approx(expected[6], abs=1e-5)
    assert {4, 6} <= {reply["revision"] for reply in replies}
    for reply in replies:
        ends = [reply["results"][place]["probabilities"] for place in (0, -1)]
        assert ends == [pytest.approx(expected[reply["revision"]], abs=1e-5)] * 2


def test_moving_the_followed_tag_is_a_release(serve, stream):
    stream.tag("production", 1)
    server = serve(at="production")
    assert server.predict(("a", TEXT)).json() == answer_of(stream, "a", 1)
    stream.tag("production", 4)
    stream.rollback(2)
    server.poll()
    assert server.predict(("a", TEXT)).json() == answer_of(stream, "a", 4)


def test_a_pinned_revision_stays_and_a_request_may_name_one_that_is_not_yet_polled(serve, stream):
    server = serve(at="2", any_revision=True)
    stream.rollback(1)
    stream.tag("fresh", 3)
    assert server.predict(("a", TEXT), revision="fresh").json() == answer_of(stream, "a", 3)
    assert server.predict(("a", TEXT), revision=5).json() == answer_of(stream, "a", 5)
    server.poll()
    assert server.predict(("b", TEXT)).json() == answer_of(stream, "b", 2)


def test_while_the_store_is_gone_every_served_task_answers_through_a_cache_of_one(serve, stream, caplog):
    server, store = serve(max_prompts=1), Path(stream.status().store)
    expected = [answer_of(stream, task, 4) for task in "aba"]
    away = store.rename(store.with_name("away"))
    server.poll()
    server.poll()
    assert [server.predict((task, TEXT)).json() for task in "aba"] == expected
    assert (server.metric("cached_prompts"), server.metric("store_ok")) == (1, 0)
    assert server.http.get("/healthz").json()["status"] == "degraded"
    assert server.http.get("/readyz").status_code == 200
    assert server.predict(("unknown", TEXT)).status_code == 404
    past = server.predict(("a", TEXT), revision=1)
    assert (past.status_code, str(store) in past.text) == (503, False)
    assert sum("Staying at revision 4" in message for message in caplog.messages) == 1
    away.rename(store)
    stream.rollback(2)
    server.poll()
    health = server.http.get("/healthz").json()
    assert (health["status"], health["store"], health["revision"]) == ("ok", "ok", 5)


def test_it_serves_from_s3_and_outlives_the_bucket(serve, stream, bucket):
    s3, name, store = boto3.Session().client("s3"), bucket.removeprefix("s3://"), Folder(Path(stream.status().store))
    keys = [*store.keys("log/"), *store.keys("files/")]
    for key in keys:
        s3.put_object(Bucket=name, Key=key, Body=store.read(key))
    server = serve(store=bucket)
    s3.delete_objects(Bucket=name, Delete={"Objects": [{"Key": key} for key in open_backend(bucket).keys("")]})
    s3.delete_bucket(Bucket=name)
    server.poll()
    assert server.http.get("/healthz").json()["store"] == "unavailable"
    assert server.predict(("a", TEXT)).json() == answer_of(stream, "a", 4)


def test_a_store_that_hangs_shows_in_health(serve, monkeypatch):
    server = serve()
    monkeypatch.setattr(follower_module, "SILENT_SECONDS", 0)
    assert server.http.get("/healthz").json()["store"] == "unavailable"


def test_a_damaged_snapshot_fails_its_own_task_only_until_it_is_repaired(serve, stream):
    path = Path(stream.status().store) / workspace_of(stream).head().task("b").snapshot.key
    intact = path.read_bytes()
    path.write_bytes(intact[:-1])
    server = serve()
    assert [server.predict((task, TEXT)).status_code for task in "ab"] == [200, 503]
    assert server.http.get("/healthz").json()["store"] == "damaged"
    path.write_bytes(intact)
    server.poll()
    assert server.http.get("/healthz").json()["store"] == "ok"
    assert server.predict(("b", TEXT)).status_code == 200


def test_it_writes_nothing_to_the_store_and_does_without_a_cache_on_disk(serve, stream, tmp_path, monkeypatch):
    stream.tag("production", 2)
    for method in ("create", "replace"):
        monkeypatch.delattr(Folder, method)
    server = serve(at="production", any_revision=True)
    shutil.rmtree(private := tmp_path / "server" / ".qtuning")
    private.write_text("Nothing can be written below a file.")
    server.poll()
    assert server.predict(("a", TEXT), revision=4).json() == answer_of(stream, "a", 4)
    assert server.http.get("/healthz").json()["status"] == "ok"
    (Path(stream.status().store) / "log" / "00000005.json").unlink()
    server.poll()
    assert server.http.get("/healthz").json()["store"] == "damaged"


def test_an_erasure_takes_old_versions_out_of_a_running_server(serve, stream):
    server = serve()
    assert server.predict(("a", "red"), revision=1).status_code == 200
    stream.erase("a")
    server.poll()
    old, live = server.predict(("a", "red"), revision=1), server.predict(("a", "red"))
    assert (old.status_code, live.status_code, "erased at revision 5" in old.text) == (404, 404, True)
    assert (server.metric("cached_prompts"), server.http.get("/healthz").json()["status"]) == (2, "ok")
