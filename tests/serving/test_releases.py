"""What a client may name, and what it sees of a release and of an erasure."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from qtuning.serving import metrics
from qtuning.serving.access import Access
from tests.browser import MARKUP
from tests.serving.test_app import close_to, wait_until
from tests.streams import drain, rows

TEXT = "the cat is red"
SECRET = "zoe@example.org"


def answer(stream, task, at):
    return close_to(stream.predict(task, [TEXT], at=at)[0])


def refusal(server, task, revision):
    reply = server.predict((task, TEXT), revision=revision)
    return None if reply.status_code == 200 else f"{reply.status_code} {reply.json()['detail']}"


def learn_with_secret(stream, seed):
    train = [*rows(seed)["train"].to_pylist(), {"text": SECRET, "label": "colour"}]
    stream.add("c", rows(seed) | {"train": train}, replace=True)
    drain(stream)


def test_a_release_of_one_task_moves_it_alone_and_a_rollback_takes_it_back(serve, stream):
    stream.tag("production", 2)
    server = serve(at="production")
    stream.tag("production", 4, task="a")
    server.poll()
    assert server.predict(("a", TEXT), ("b", TEXT)).json() == {
        "revision": 4,
        "results": [answer(stream, "a", 4), answer(stream, "b", 2) | {"revision": 2}],
    }
    listed = server.http.get("/v1/tasks").json()
    assert (listed["revision"], listed["releases"], len(listed["tasks"])) == (2, {"a": 4}, 2)
    assert (refusal(server, "a", 3), "later than" in refusal(server, "b", 3)) == (None, True)
    stream.rollback(5, task="a")
    server.poll()
    assert server.predict(("a", TEXT)).json() == {"revision": 2, "results": [answer(stream, "a", 1)]}


def test_a_client_names_tags_and_standing_revisions_of_wanted_tasks_only(serve, stream):
    stream.tag("old", 4)
    stream.rollback(3)
    stream.retire("pairs")
    closed, opened = serve(), serve(any_revision=True)
    assert [refusal(closed, "a", revision) for revision in (1, 3, "old", 7)] == [None] * 4
    assert refusal(closed, "a", 4).startswith("404 The version of a at revision 4 was undone")
    assert all("was retired at revision 7" in refusal(closed, "pairs", revision) for revision in (3, "old"))
    stream.forget("b")
    stream.add("b", rows(5))
    drain(stream)
    closed.poll()
    assert all("was forgotten at revision 8" in refusal(closed, "b", revision) for revision in (2, "old"))
    assert refusal(closed, "b", 9) is None
    assert [refusal(opened, task, 4) for task in "ab"] == [None, None]
    assert opened.predict(("pairs", "red", "blue"), revision=3).status_code == 200


def test_under_a_tag_no_client_reaches_an_unreleased_revision_unless_it_is_tagged(serve, stream):
    stream.tag("production", 2)
    server = serve(at="production")
    stream.tag("candidate", 4, task="a")
    assert all("--any-revision" in refusal(server, task, at) for task in ("a", "pears") for at in (3, "4", 6))
    items = [{"id": 0}, {"id": "shadow", "revision": "candidate"}, {"revision": 1}]
    reply = server.http.post("/v1/predict", json={"items": [{"task": "a", "text": TEXT} | one for one in items]})
    assert reply.json() == {
        "revision": 2,
        "results": [
            answer(stream, "a", 2) | {"id": 0},
            answer(stream, "a", 4) | {"id": "shadow", "revision": 4},
            answer(stream, "a", 1) | {"revision": 1},
        ],
    }
    for more, status, words in [
        ([{"revision": 4}], 404, "later than"),
        ([{"revision": 1.5}], 422, "items.0.revision: Give a revision number or a tag"),
        ([{"id": "x" * 201}], 422, "items.0.id: Give an integer"),
        ([{"revision": number} for number in range(17)], 422, "more than 16 revisions"),
    ]:
        reply = server.http.post("/v1/predict", json={"items": [{"task": "a", "text": TEXT} | one for one in more]})
        assert (reply.status_code, words in reply.text) == (status, True), reply.text


def test_no_request_fails_while_an_erasure_switches_the_head_and_a_tag(serve, stream):
    learn_with_secret(stream, 3)
    stream.tag("production")
    learn_with_secret(stream, 4)
    servers = {at: serve(at=at, poll=0.05, max_prompts=1) for at in (None, "production")}
    before, done = {at: answer(stream, "c", at) for at in servers}, threading.Event()

    def client(server):
        replies = []
        while not done.wait(0.005):
            replies.append(server.predict(("c", TEXT), ("a", TEXT)))
        return [*replies, server.predict(("c", TEXT))]

    with ThreadPoolExecutor(2) as pool:
        clients = {at: pool.submit(client, server) for at, server in servers.items()}
        try:
            erased = stream.erase(containing=SECRET).revision
            wait_until(lambda: all(one.service.follower.served.head.number == erased for one in servers.values()))
            time.sleep(0.1)
        finally:
            done.set()
    assert answer(stream, "c", None) != stream.predict("c", [TEXT], at="production")[0]
    for at, server in servers.items():
        seen, after = (
            [one.raise_for_status().json()["results"][0] for one in clients[at].result()],
            answer(stream, "c", at),
        )
        assert (seen[0], seen[-1]) == (before[at], after) and seen[-1] != before[at]
        assert all(one in (before[at], after) for one in seen)
        assert server.http.get("/healthz").json()["status"] == "ok"


@pytest.mark.parametrize("at", [None, "production"])
def test_a_request_that_meets_an_erasure_before_the_poll_does_gets_the_new_version(serve, stream, at):
    learn_with_secret(stream, 3)
    stream.tag("production")
    server = serve(at=at)
    stream.erase(containing=SECRET)
    assert "no revision or tag" in refusal(server, "c", "unknown")  # To look for it, the server reads the head.
    assert server.predict(("c", TEXT)).json()["results"] == [answer(stream, "c", at)]


def test_health_names_a_task_that_an_erasure_stopped_until_someone_accepts_it(serve, stream):
    stream.add("tiny", [{"text": f"{word} {n} {SECRET}", "label": word} for word in ("cat", "red") for n in (1, 2)])
    drain(stream)
    stream.tag("production")
    servers = [serve(at=at, access=Access("secret")) for at in (None, "production")]
    assert stream.erase(containing=SECRET).removed_by_tag == {"production": ["tiny"]}
    for server, accept in zip(servers, (stream.retire, lambda task: stream.tag("production", task=task)), strict=True):
        server.poll()
        stranger = server.http.get("/healthz").json()
        server.http.headers["Authorization"] = "Bearer secret"
        health = server.http.get("/healthz").json()
        assert (stranger["status"], stranger["stopped"]) == ("degraded", None)
        assert (health["status"], health["store"], health["stopped"]) == ("degraded", "ok", ["tiny"])
        assert [server.predict((task, TEXT)).status_code for task in ("tiny", "a")] == [404, 200]
        assert server.metric("stopped_tasks") == 1
        accept("tiny")
        server.poll()
        assert server.http.get("/healthz").json()["status"] == "ok"


def test_metrics_count_the_served_answers_and_keep_no_erased_label(serve, stream):
    server, texts = serve(), [row["text"] for row in stream.rows("b")] + [" "]
    results = server.predict(*[("b", text) for text in texts]).json()["results"]
    server.predict(("a", TEXT), revision=1)
    for label in (MARKUP, "colour", "number"):
        assert server.metric("answers_total", task="b", label=label) == sum(one["label"] == label for one in results)
    assert server.metric("unsure_total", task="b") == sum(one["unsure"] for one in results) > 0
    best = [max(one["probabilities"].values()) for one in results]
    assert server.metric("confidence_sum", task="b") == pytest.approx(sum(best))
    assert server.metric("confidence_bucket", task="b", le="0.9") == sum(one <= 0.9 for one in best)
    assert server.metric("confidence_count", task="a") is None
    stream.erase(containing="<script>")
    server.poll()
    assert "<script" not in server.http.get("/metrics").text and server.metric(
        "answers_total", task="b", label="colour"
    )
    stream.retire("b")
    server.poll()
    assert server.metric("confidence_count", task="b") is None


def test_tasks_and_labels_beyond_the_bounds_share_a_series(serve, stream, monkeypatch):
    for name in ("MOST_TASKS", "MOST_LABELS"):
        monkeypatch.setattr(metrics, name, 1)
    server, texts = serve(), [row["text"] for row in stream.rows("a")]
    server.predict(*[(task, text) for task in "ab" for text in texts])
    lines = [line for line in server.http.get("/metrics").text.splitlines() if line.startswith("qtuning_answers_total")]
    assert (len(lines), sum(float(line.split()[-1]) for line in lines)) == (3, 2 * len(texts))
    assert server.metric("answers_total", task="(other)", label="(other)") == len(texts)
