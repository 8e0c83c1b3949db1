"""Whole labels on a generative model."""

import pyarrow as pa
import pytest
import torch

from qtuning.errors import ModelError
from qtuning.inference.answerer import Answerer
from qtuning.readouts.labeller import spell_labels
from tests.learners import learn, learner_for, tiny_backbone
from tests.models.stock import random_prompt, stock_logits
from tests.tiny import tiny_task

LABELS = ["red", "red cat", "red cat one", "red dog and the horse", "the blue fish", "the blue horse", "two of a bird"]
MODELS = [("t5", "isolated"), ("t5", "joint"), ("gpt2", "joint"), ("llama", "causal")]


@pytest.mark.parametrize("model", MODELS, ids="-".join)
def test_a_label_has_the_stock_models_probability_of_writing_all_of_it(model):
    torch.manual_seed(0)
    generator = tiny_backbone(*model)
    table = tiny_task(len(LABELS)).set_column(1, "label", pa.array(LABELS))
    readout, prompt = (
        learner_for(generator, table)[0].readout,
        random_prompt(generator, 3),
    )
    rows, spellings = readout.encode(table), readout.spellings

    def written(spelling):
        """Token by token to the end, when only a label may be written."""
        logits, total = stock_logits(generator, prompt, readout.question(rows[0], 3), spelling[:-1]), 0
        for step, token in enumerate(spelling):
            allowed = list({other[step] for other in spellings if other[:step] == spelling[:step]})
            total += logits[step, token] - logits[step, allowed].logsumexp(dim=0)
        return total

    expected = torch.stack([written(spelling) for spelling in spellings])
    answer = generator.answer([(readout, generator.prepare(prompt), row) for row in rows])[0]
    assert list(answer["probabilities"].values()) == pytest.approx(expected.exp().tolist(), abs=1e-5)
    losses = [readout.loss(prompt, [rows[0]._replace(truth=spelling)]) for spelling in spellings]
    torch.testing.assert_close(torch.stack(losses), -expected, rtol=1e-4, atol=1e-4)
    assert len(readout.tree.ids) == 4


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_labels_that_the_tokenizer_cannot_tell_apart_are_spelled_apart(family):
    framing = tiny_backbone(family, "joint").framing
    labels = ["配送", "請求", "配送 0", "a_b", "a b", "a b 3", "cat", "cat</s>", "cat</s>dog", "x" * 99, "x" * 98 + "y"]
    spellings = spell_labels(framing, labels, 32)
    assert len(set(map(tuple, spellings))) == len(labels)
    assert all(spelling.index(framing.end) == len(spelling) - 1 < 32 for spelling in spellings)


def test_a_tokenizer_without_digits_cannot_number_its_labels(monkeypatch):
    framing = tiny_backbone("t5", "joint").framing
    monkeypatch.setattr(framing, "words", lambda texts, _limit: [[1] for _ in texts])
    with pytest.raises(ModelError, match="cannot tell some labels apart"):
        spell_labels(framing, ["配送", "請求"], 32)


@pytest.mark.parametrize("labels", [("配送", "請求"), ("the", "the a")])
def test_awkward_labels_are_learned(labels):
    table = pa.table({"text": ["cat cat", "red red"] * 2, "label": labels * 2})
    generator = tiny_backbone("t5", "isolated")
    answerer = Answerer(generator, learn(generator, table=table, train={"steps": 12}).snapshot)
    assert answerer.score(table).score == 1
