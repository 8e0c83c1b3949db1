import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from qtuning.inference import batcher
from qtuning.serving import service
from qtuning.serving.access import Access
from qtuning.serving.bodies import BODY_BYTES, BODY_ITEMS
from tests.streams import cli

TEXT = "the cat is red"
ITEM = {"task": "a", "text": TEXT}


def close_to(answer):
    return answer | {"probabilities": pytest.approx(answer["probabilities"], abs=1e-5)}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class HeldModel:
    """Holds the model's passes until `release`, and records the texts of each."""

    def __init__(self, monkeypatch):
        self.passes, self.released, real = [], threading.Event(), batcher.answer_questions
        texts, tokenise = {}, service.questions_for

        def questions_for(rows):
            questions = tokenise(rows)
            texts.update((id(question), row[1]) for question, row in zip(questions, rows, strict=True))
            return questions

        def answer(rows):
            self.passes.append([texts[id(question)] for question in rows])
            assert self.released.wait(30)
            if "fail" in self.passes[-1]:
                raise MemoryError
            return real(rows)

        monkeypatch.setattr(service, "questions_for", questions_for)
        monkeypatch.setattr(batcher, "answer_questions", answer)

    def line_up(self, pool, server, requests):
        """The first request is in its pass, and the others wait behind it in this order."""
        replies = []
        for items in requests:
            replies.append(pool.submit(server.predict, *items))
            wait_until(lambda: self.passes and len(server.service.batcher._line) == len(replies))
        return replies

    def release(self, replies):
        self.released.set()
        return [reply.result() for reply in replies]


def test_answers_are_the_command_line_s_in_order(serve, stream, tmp_path):
    server = serve()
    assert server.predict(("a", TEXT)).json() == {
        "revision": 4,
        "results": [cli("-C", tmp_path / "writer", "predict", "a", TEXT, "--json").json],
    }
    items = [("b", "two of my horse"), ("pairs", "red", "five and one"), ("a", ""), ("b", "blue " * 300)] * 20
    alone = {item: close_to(stream.predict(item[0], item[1:2], item[2:] or None)[0]) for item in set(items)}
    assert server.predict(*items).json()["results"] == [alone[item] for item in items]


def test_concurrent_requests_for_different_tasks_share_one_forward_pass(serve, stream, monkeypatch):
    server, model, forwards = serve(), HeldModel(monkeypatch), []
    session = server.service.follower.engine.backbone.session
    monkeypatch.setattr(session, "read", lambda *given, real=session.read: forwards.append(1) or real(*given))
    items = [("a", "one"), ("b", "cat"), ("a", "red"), ("b", "five")]
    with ThreadPoolExecutor(4) as pool:
        replies = model.release(model.line_up(pool, server, [[item] for item in items]))
    assert (model.passes, len(forwards)) == ([["one"], ["cat", "red", "five"]], 2)
    expected = [[close_to(stream.predict(task, [text])[0])] for task, text in items]
    assert [reply.json()["results"] for reply in replies] == expected


def test_a_short_request_waits_for_one_pass_of_many_long_ones_which_are_never_starved(serve, monkeypatch):
    server, model, long, medium = serve(), HeldModel(monkeypatch), "red " * 120, "cat " * 100
    with ThreadPoolExecutor(8) as pool:
        requests = [*[[("a", long)] * 4] * 2, *[[("a", medium)] * 2] * 2, [("b", "short")]]
        model.release(model.line_up(pool, server, requests))
    assert model.passes == [[long] * 2, ["short", medium, medium], [long] * 2, [medium] * 2, [long] * 2, [long] * 2]


def test_the_work_of_a_client_that_has_gone_is_dropped(serve, monkeypatch):
    server, model = serve(), HeldModel(monkeypatch)
    with pytest.raises(httpx.ReadTimeout):
        server.http.post("/v1/predict", json={"items": [{"task": "a", "text": "red " * 120}] * 50}, timeout=1)
    wait_until(lambda: server.metric("requests_total", status="499"))
    model.released.set()
    assert server.predict(("a", "next")).status_code == 200
    assert [len(texts) for texts in model.passes] == [2, 1]
    assert (server.metric("waiting_rows"), server.metric("waiting_tokens")) == (0, 0)


def test_the_line_is_full_of_tokens_long_before_it_is_of_rows(serve, monkeypatch):
    server, model = serve(max_tokens=100), HeldModel(monkeypatch)
    with ThreadPoolExecutor(1) as pool:
        waiting = model.line_up(pool, server, [[("a", "red " * 120)]])
        refused, tokens = server.predict(("a", "one")), server.metric("waiting_tokens")
        model.release(waiting)
    assert (refused.status_code, tokens, server.predict(("a", "one")).status_code) == (429, 122, 200)


def test_a_request_that_stopping_cuts_off_gets_503(serve, monkeypatch):
    monkeypatch.setattr("qtuning.serving.server.GRACE_SECONDS", 0.1)
    server, model = serve(), HeldModel(monkeypatch)
    with ThreadPoolExecutor(1) as pool:
        (waiting,) = model.line_up(pool, server, [[("a", "one")]])
        server.uvicorn.should_exit = True
        try:
            reply = waiting.result(10)
        finally:
            model.released.set()
    assert (reply.status_code, reply.json()) == (503, {"detail": "The server is stopping. Ask again."})


def test_a_row_that_fails_fails_only_its_own_request(serve, monkeypatch):
    server, model = serve(), HeldModel(monkeypatch)
    with ThreadPoolExecutor(3) as pool:
        replies = model.release(model.line_up(pool, server, [[("a", text)] for text in ("one", "fail", "two")]))
    assert [reply.status_code for reply in replies] == [200, 500, 200]
    assert (server.metric("requests_total", status="500"), server.metric("waiting_rows")) == (1, 0)


def test_a_full_line_refuses_and_is_not_ready_until_it_drains(serve, monkeypatch):
    server, model = serve(max_waiting=3), HeldModel(monkeypatch)
    with ThreadPoolExecutor(2) as pool:
        waiting = model.line_up(pool, server, [[("a", "one")], [("a", "two")] * 5])
        refused, ready, health = server.predict(("a", TEXT)), server.http.get("/readyz"), server.http.get("/healthz")
        assert [reply.status_code for reply in model.release(waiting)] == [200, 200]
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert (ready.status_code, health.status_code) == (503, 200)
    assert server.http.get("/readyz").json() == {"ready": True}
    assert server.predict(("a", TEXT)).status_code == 200


def test_each_bad_request_gets_its_status_and_says_what_is_wrong(serve):
    server = serve()
    cases = [
        ({"items": [ITEM, {"task": "pears", "text": ""}]}, 404, "Did you mean pairs?"),
        ({"items": [{"task": "b", "text": ""}], "revision": 1}, 404, "no task 'b' at revision 1"),
        ({"items": [ITEM], "revision": 5}, 404, "The latest revision is 4"),
        ({"items": [ITEM], "revision": "../log"}, 404, "no revision or tag"),
        *(({"items": [ITEM], "revision": bad}, 422, "revision:") for bad in (-1, True, 1.5, "9" * 5000, [])),
        ({"items": []}, 422, "items:"),
        ({"items": [ITEM, {"task": "a", "text": 5}]}, 422, "items.1.text:"),
        ({"items": [{"task": "a"}]}, 422, "items.0.text:"),
        ({"items": [ITEM | {"pair": "x"}]}, 422, "items.0.pair:"),
        ({"items": [ITEM, ITEM | {"text_pair": "x"}]}, 422, "items.1, for a: This task was learned on single"),
        ({"items": [{"task": "pairs", "text": "x"}]}, 422, "Give a text_pair"),
        ({"items": [{"task": "a", "text": "\ud800"}]}, 422, "Invalid JSON"),
        *((raw, 422, "body:") for raw in (b"", b"[]", b'{"items":', b'{"\xff": 1}', b"[" * 5000)),
        ({"items": [ITEM] * (BODY_ITEMS + 1)}, 413, "1024 items"),
        ({"items": [{"task": "a", "text": "x" * BODY_BYTES}]}, 413, "1048576 bytes"),
        (iter([b" " * BODY_BYTES, b" "]), 413, "1048576 bytes"),
    ]
    for body, status, words in cases:
        reply = server.http.post("/v1/predict", content=json.dumps(body) if isinstance(body, dict) else body)
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    fitting = json.dumps({"items": [ITEM]}).ljust(BODY_BYTES)
    assert server.http.post("/v1/predict", content=fitting).status_code == 200
    assert server.metric("waiting_rows") == 0


def test_tasks_metrics_and_the_openapi_document(serve, stream):
    server = serve()
    listed = server.http.get("/v1/tasks").json()
    assert [(task["name"], task["paired"]) for task in listed["tasks"]] == [("b", False), ("pairs", True), ("a", False)]
    assert listed["tasks"][-1] == {
        "name": "a",
        "kind": "classification",
        "paired": False,
        "labels": ["animal", "colour", "number"],
        "threshold": None,
        "score": stream.show().scores["a"].score,
        "metric": "accuracy",
        "estimated": False,
        "revision": 4,
    }
    server.predict(("a", TEXT), ("a", TEXT), ("b", TEXT))
    server.predict(("unknown", TEXT))
    scraped = server.http.get("/metrics").text
    assert {
        'qtuning_requests_total{status="200"} 1.0',
        'qtuning_requests_total{status="404"} 1.0',
        'qtuning_rows_total{task="a"} 2.0',
        "qtuning_batch_rows_sum 3.0",
        "qtuning_revision 4.0",
        "qtuning_store_ok 1.0",
    } <= set(scraped.splitlines())
    assert "unknown" not in scraped
    operation = server.http.get("/openapi.json").json()["paths"]["/v1/predict"]["post"]
    schema = operation["requestBody"]["content"]["application/json"]["schema"]
    assert list(schema["properties"]["items"]["items"]["properties"]) == ["task", "text", "text_pair", "id", "revision"]
    assert {"200", "404", "413", "422", "429"} <= set(operation["responses"])
    assert "openapi.json" in server.http.get("/docs").text


def test_a_token_guards_all_that_tells_of_the_tasks(serve):
    server = serve(access=Access("secret", local_only=False))

    def statuses(authorization):
        server.http.headers = {"Host": "qtuning.test"} | ({"Authorization": authorization} if authorization else {})
        replies = [server.predict(("a", TEXT)), *map(server.http.get, ("/v1/tasks", "/metrics", "/healthz", "/readyz"))]
        return [reply.status_code for reply in replies]

    for wrong in (None, "Bearer", "Bearer secre", "Bearer secrets", "Basic secret", "Bearer sécret".encode()):
        assert statuses(wrong) == [401, 401, 401, 200, 200]
    assert statuses("Bearer secret") == [200] * 5


def test_with_no_token_it_answers_only_to_the_names_of_loopback(serve):
    server = serve()
    hosts = {"localhost:8000": 200, "[::1]:8000": 200, "qtuning.test": 403, "127.0.0.1.qtuning.test": 403, "[": 403}
    assert {host: server.http.get("/v1/tasks", headers={"Host": host}).status_code for host in hosts} == hosts
