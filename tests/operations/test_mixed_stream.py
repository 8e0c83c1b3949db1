"""Labels, targets and plain text in one stream, through the store."""

import pytest

from qtuning import Stream
from qtuning.errors import ModelError
from tests.streams import drain, new_stream
from tests.tiny import tiny_generation, tiny_task, tiny_text

TEXTS = ["cat dog", "", "the red and the blue"]


@pytest.mark.parametrize("family", ["t5", pytest.param("llama", marks=pytest.mark.slow)])
def test_the_first_task_answers_the_same_after_other_kinds_and_de_q(tmp_path, family):
    folder = tmp_path / "stream"
    stream = new_stream(folder, family=family)
    stream.add("topics", tiny_task(15))
    drain(stream)
    first = stream.predict("topics", TEXTS)

    stream.add("words", tiny_generation(15), settings={"generation.metric": "token_f1"})
    stream.add("prose", tiny_text(15))
    drain(stream)
    assert stream.show().steps[0].eviction.method == "pca"

    clone = Stream.clone(folder / "store", tmp_path / "clone")
    assert clone.predict("topics", TEXTS) == first
    assert [list(clone.predict(task, TEXTS)[0]) for task in ("words", "prose")] == [["output", "cut"]] * 2
    evaluation = clone.evaluate()
    assert evaluation.backward_transfer == 0
    metrics = {name: task.metric for name, task in evaluation.tasks.items()}
    assert metrics == {"topics": "accuracy", "words": "token_f1", "prose": "inverse_perplexity"}


@pytest.mark.parametrize("table", [tiny_generation(), tiny_text()], ids=["target", "text"])
def test_an_encoder_refuses_a_generative_task_when_it_is_added(tmp_path, table):
    stream = new_stream(tmp_path / "stream")
    with pytest.raises(ModelError, match="--model google/flan-t5-small"):
        stream.add("words", table)
    assert not stream.status().pending
