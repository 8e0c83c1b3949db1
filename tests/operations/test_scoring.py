"""Running the earlier tasks again."""

import pytest

from qtuning.inference.answerer import Answerer
from qtuning.operations import scoring
from tests.streams import drain, new_stream, workspace_of
from tests.tiny import tiny_tags, tiny_task


def test_onnx_confirms_the_scores_and_torch_runs_only_where_it_does_not(tmp_path, monkeypatch, shortcuts):
    stream = new_stream(tmp_path / "stream")
    for name, rows in (("a", tiny_task(60)), ("tags", tiny_tags())):
        stream.add(name, rows)
    drain(stream)
    workspace, in_torch, score = workspace_of(stream), [], Answerer.score
    monkeypatch.setattr(scoring, "ONNX_ROWS", 0)
    monkeypatch.setattr(Answerer, "score", lambda self, rows: in_torch.append(self.kind.name) or score(self, rows))
    first, second = (head := workspace.head()).live
    expected = pytest.approx({"a": first.score, "tags": second.score})
    assert (scoring.rescore(workspace, head, head.live), in_torch) == (expected, [])
    found = scoring.rescore(workspace, head, [first.model_copy(update={"score": 0.01}), second])
    assert (found, in_torch) == (expected, ["classification"])
