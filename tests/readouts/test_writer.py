"""Tasks with a target, and plain text."""

import math

import pyarrow as pa
import pytest
import torch

from qtuning.inference.answerer import Answerer
from qtuning.prompts.prompt import Prompt
from qtuning.prompts.snapshot import Snapshot
from qtuning.training.initialisation import seeded
from qtuning.training.loop import mean_loss
from qtuning.training.train import untuned_score
from tests.learners import learn, learner_for, tiny_backbone, tiny_settings
from tests.models.stock import random_prompt, stock_logits
from tests.tiny import tiny_generation, tiny_text


@pytest.fixture(params=[("t5", "isolated"), ("gpt2", "joint"), ("llama", "causal")], ids="-".join)
def generator(request):
    torch.manual_seed(0)
    return tiny_backbone(*request.param)


def readout_for(generator, table, **changes):
    return learner_for(generator, table, **changes)[0].readout


def test_two_target_tokens_at_four_and_five_tenths_lose_1_609(generator, monkeypatch):
    table = pa.table({"text": ["the cat is red"], "target": ["cat"]})
    readout, prompt = readout_for(generator, table), random_prompt(generator, 3)
    (row,) = readout.encode(table)
    probabilities = torch.zeros(2, len(generator.output_weight))
    probabilities[[0, 1], row.truth] = torch.tensor([0.4, 0.5])
    probabilities[:, -1] = torch.tensor([0.6, 0.5])
    monkeypatch.setattr(generator, "logits", lambda states: probabilities.log().expand(len(states), -1))
    assert readout.loss(prompt, [row]).item() == pytest.approx(1.609, abs=5e-4)
    assert mean_loss(readout, prompt, [row], 1) == pytest.approx(0.805, abs=5e-4)


@pytest.mark.parametrize("table", [tiny_generation(3, pairs=True), tiny_text(3)], ids=["target", "text"])
def test_the_loss_is_per_target_token_across_the_batch(generator, table):
    readout, prompt = readout_for(generator, table), random_prompt(generator, 3)
    rows = readout.encode(table)
    forced = [readout.forced(row, 3) for row in rows]
    logits = torch.cat([stock_logits(generator, prompt, inputs, targets[:-1]) for inputs, targets in forced])
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor([t for _, targets in forced for t in targets]))
    assert len({len(targets) for _, targets in forced}) > 1
    assert mean_loss(readout, prompt, rows, 2) == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(("kind", "table"), [("generation", tiny_generation(4)), ("text", tiny_text(4))])
def test_training_lowers_the_loss_and_repeats_exactly(generator, kind, table):
    before, after, again = (learn(generator, table=table, kind=kind, train={"steps": steps}) for steps in (0, 4, 4))
    assert after.report.loss < before.report.loss
    assert after.snapshot == again.snapshot
    answers = Answerer(generator, after.snapshot).answer(["cat", ""])
    assert [list(answer) for answer in answers] == [["output", "cut"]] * 2


def test_the_setting_says_which_measure_is_the_score(monkeypatch):
    generator, table = tiny_backbone("gpt2", "causal"), pa.table({"text": ["a"], "target": ["one two three four"]})
    monkeypatch.setattr(generator, "answer", lambda rows: [{"output": "two one three"}] * len(rows))
    for metric, expected in {"exact_match": 0, "token_f1": 6 / 7, "rouge_l": 4 / 7}.items():
        trained = learn(generator, table=table, kind="generation", train={"steps": 0}, generation={"metric": metric})
        scores = Answerer(generator, trained.snapshot).score(table)
        assert (scores.metric, scores.score, len(scores.metrics)) == (metric, pytest.approx(expected), 3)


def test_the_length_limit_comes_from_the_longest_target(generator):
    tables = [pa.table({"text": ["a", "a"], "target": ["cat", " ".join(["cat"] * words)]}) for words in (2, 20, 900)]
    limits = [readout_for(generator, table, train={"max_tokens": 64}).max_output for table in tables]
    assert limits == [7, 34, 64]


def test_a_target_that_was_cut_does_not_teach_the_model_to_end(generator):
    table = pa.table({"text": ["a", "a"], "target": ["cat", "cat " * 50]})
    whole, cut = readout_for(generator, table, train={"max_tokens": 16}).encode(table)
    assert whole.truth[-1] == generator.framing.end
    assert cut.truth == whole.truth[:1] * 16


def test_targets_that_the_tokenizer_cannot_write_get_a_warning():
    table = pa.table({"text": list("abc"), "target": ["cat", "配送", "red  dog"]})
    t5, gpt2 = (learn(tiny_backbone(family, "joint"), table=table, kind="generation") for family in ("t5", "gpt2"))
    assert "cannot write 1 of the 3 targets" in t5.report.warnings[0]
    assert not gpt2.report.warnings


def test_split_points_are_seeded_and_cover_their_range():
    generator, table = tiny_backbone("gpt2", "causal"), pa.table({"text": [" ".join(["cat"] * 12)]})
    learner, sample = learner_for(generator, table)

    def splits(seed):
        with seeded(seed, generator.device):
            return [row.split for row in learner.augment(sample.take([0] * 200))]

    assert splits(0) == splits(0) != splits(1)
    assert set(splits(0)) == set(range(9))


def test_every_step_draws_new_split_points(monkeypatch):
    generator, inputs = tiny_backbone("gpt2", "causal"), set()
    states = generator.states
    monkeypatch.setattr(generator, "states", lambda *args: inputs.add(len(args[1][0])) or states(*args))
    learn(generator, table=pa.table({"text": [" ".join(["cat"] * 40)]}), kind="text", train={"steps": 5})
    assert len(inputs) > 2


@pytest.mark.parametrize("prompt_rows", [0, 3])
def test_an_empty_or_one_token_prefix_works_and_a_target_remains(generator, prompt_rows):
    table = pa.table({"text": ["", "cat", "cat dog", "cat dog"]})
    readout, prompt = readout_for(generator, table), Prompt(generator.embeddings[:prompt_rows])
    rows = [
        row._replace(share=0.75 * draw)
        for row, draw in zip(readout.encode(table), (0.999, 0.999, 0, 0.999), strict=True)
    ]
    assert [(row.split, readout.terms([row])) for row in rows] == [(0, 1), (0, 2), (0, 3), (1, 2)]
    assert math.isfinite(mean_loss(readout, prompt, rows, 4))


def test_plain_text_scores_by_perplexity_at_fixed_split_points(generator):
    train, test = tiny_text(6), tiny_text(6, seed=1)
    snapshot = learn(generator, table=train, kind="text").snapshot
    answerer = Answerer(generator, snapshot)
    scores = answerer.score(test)
    loss = mean_loss(answerer.readout, Snapshot.from_bytes(snapshot).prompt, answerer.readout.encode(test), 4)
    assert scores.metrics["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
    assert scores.score == pytest.approx(1 / scores.metrics["perplexity"])
    assert answerer.score(test.take([5, 4, 3, 2, 1, 0])).score == pytest.approx(scores.score, rel=1e-5)
    assert 0 < untuned_score(generator, "text", train, test, tiny_settings(generator)) < 1


def test_a_long_text_is_continued_from_its_end(generator):
    readout = readout_for(generator, tiny_text(3), train={"max_tokens": 8})
    (row,) = readout.encode(pa.table({"text": ["cat " * 5000 + "one two"]}))
    assert generator.framing.spell(readout.question(row, 3)).strip() == "cat cat cat cat cat one two"


def test_a_continuation_keeps_the_space_at_its_start(generator):
    (output,) = generator.framing.answers(["red dog"], 8)
    assert readout_for(generator, tiny_text(3)).answer(None, output) == {"output": " red dog"}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize(("kind", "table"), [("generation", tiny_generation()), ("text", tiny_text())])
def test_a_gpu_trains_repeatably_through_an_eviction_and_writes_as_the_cpu_does(generator, kind, table):
    gpu = tiny_backbone(generator.model.config.model_type, generator.attention, "cuda")
    memory = learn(gpu, queue={"size": 1}).memory
    trained, again = (learn(gpu, memory, table, kind=kind, queue={"size": 1}) for _ in range(2))
    assert trained.snapshot == again.snapshot
    there, here = Answerer(gpu, trained.snapshot), Answerer(generator, trained.snapshot)
    assert there.answer(["cat dog", "", "red"]) == here.answer(["cat dog", "", "red"])
    assert there.score(table).metrics == pytest.approx(here.score(table).metrics, rel=1e-3)
