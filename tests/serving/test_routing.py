import pytest

from qtuning.operations.recording.folder import UNROUTED, Recording
from tests.serving.test_app import close_to
from tests.streams import drain, new_stream
from tests.topics import topic_rows

CAT, RED = (topic_rows(topic)[0]["text"] for topic in ("animal", "colour"))


@pytest.fixture
def stream(tmp_path):
    stream = new_stream(tmp_path / "writer")
    for topic in ("animal", "colour"):
        stream.add(topic, topic_rows(topic, 40))
    drain(stream)
    return stream


def test_an_item_with_no_task_is_routed_within_the_server_s_rules(serve, stream, tmp_path):
    def ask(*items, **fields):
        return server.http.post("/v1/predict", json={"items": items, **fields})

    server = serve(record=tmp_path / "recorded")
    cat, red = (close_to(stream.predict(task, [text])[0]) for task, text in (("animal", CAT), ("colour", RED)))
    items = {"text": "9#9#", "id": 7}, {"text": RED}, {"text": CAT, "task": "animal"}, {"text": RED, "revision": 1}
    assert ask(*items).json() == {
        "revision": 2,
        "results": [{"id": 7, "task": None}, {"task": "colour", **red}, cat, {"task": None, "revision": 1}],
    }
    assert ask({"text": "9#9#"}).json()["results"] == [{"task": None}]
    assert (server.metric("unrouted_total"), server.metric("rows_total", task="colour")) == (2, 1)
    assert "takes pairs of texts" in ask({"text": CAT, "text_pair": RED}).json()["detail"]
    stream.retire("animal")
    server.poll()
    assert [ask({"text": CAT}, **named).json()["results"] for named in ({}, {"revision": 2})] == [[{"task": None}]] * 2
    assert "was retired" in ask({"text": CAT}, revision=1).json()["detail"]
    server.stop()
    assert [row["text"] for row in Recording(tmp_path / "recorded").traffic[UNROUTED].rows()] == ["9#9#", "9#9#", CAT]
