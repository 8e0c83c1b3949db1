"""The packed, cached and mixed passes of T5 and the decoder-only models, held to the stock model."""

from dataclasses import replace

import pytest
import torch

from qtuning.models.attention.spans import Context, Span, Tree
from qtuning.models.families import ARCHITECTURES
from qtuning.models.tokens.frames import Row
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.registry import load_readout
from tests.learners import MODELS, tiny_backbone
from tests.models.stock import random_prompt, stock_logits, stock_model

GENERATORS = [model for model in MODELS if ARCHITECTURES[model[0]] != "encoder"]
INPUTS = [[9], [20, 21, 5, 30, 31, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16], [4, 17, 6]]
TARGETS = [[11, 12, 13, 14], [], [25]]
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(params=GENERATORS, ids="-".join)
def generator(request):
    torch.manual_seed(0)
    return tiny_backbone(*request.param)


def logits(generator, prompt, inputs=INPUTS, targets=TARGETS):
    return generator.logits(generator.states(generator.front(prompt), inputs, list(map(Tree.chain, targets))))


def writer(generator, max_output):
    values = {"kind": "generation", "max_tokens": 32, "max_output": max_output, "metric": "rouge_l"}
    return load_readout(generator, values["kind"], values, {})


def test_a_padded_batch_has_the_stock_models_logits_and_gradients(generator):
    """So positions, rotary, learned or relative, go on behind the prompt, and padding changes nothing."""
    prompt = random_prompt(generator, 5)
    ours = logits(generator, prompt)
    stock = torch.cat([stock_logits(generator, prompt, *row) for row in zip(INPUTS, TARGETS, strict=True)])
    torch.testing.assert_close(ours, stock, **CLOSE)
    direction = torch.randn_like(ours) / 10
    parts = [part for part in vars(prompt).values() if part is not None]
    gradients = torch.autograd.grad(ours, parts, direction)
    torch.testing.assert_close(gradients, torch.autograd.grad(stock, parts, direction), rtol=1e-3, atol=1e-3)
    assert all(gradient.abs().max() > 1e-2 for gradient in gradients)


@pytest.mark.parametrize("model", [("gpt2", "causal"), ("llama", "causal"), ("t5", "joint")], ids="-".join)
@pytest.mark.parametrize("words", [[], [40, 41, 42]])
def test_a_prompt_of_token_embeddings_is_those_tokens_to_an_untouched_model(model, words):
    generator = tiny_backbone(*model)
    t5 = {"decoder_input_ids": torch.tensor([[0]])} if model[0] == "t5" else {}
    stock = stock_model(generator.pin)(torch.tensor([words + INPUTS[1]]), **t5).logits[0, -1:]
    torch.testing.assert_close(
        logits(generator, Prompt(generator.embeddings[words]), INPUTS[1:2], [[]]), stock, **CLOSE
    )


@torch.no_grad()
def test_decoding_mixed_tasks_with_the_cache_equals_decoding_each_without_it(generator, monkeypatch):
    prompts, writers = [random_prompt(generator, rows) for rows in (6, 2, 4)], [writer(generator, n) for n in (2, 4, 3)]
    expected, answers = [], []
    for prompt, readout, ids in zip(prompts, writers, INPUTS, strict=True):
        output, steps = [], []
        while len(output) < readout.max_output and generator.framing.end not in output:
            steps.append(stock_logits(generator, prompt, readout.question(Row(ids), len(prompt)), output)[-1])
            output.append(int(steps[-1].argmax()))
        expected.append(steps)
        answers.append(readout.answer(None, output))

    seen, compute = [], generator.logits
    monkeypatch.setattr(generator, "logits", lambda states: seen.append(compute(states)) or seen[-1])
    monkeypatch.setattr(generator, "batches", lambda *_: [[0, 1, 2]])
    assert (
        generator.answer(list(zip(writers, map(generator.prepare, prompts), map(Row, INPUTS), strict=True))) == answers
    )
    live = [torch.stack([steps[step] for steps in expected if step < len(steps)]) for step in range(len(seen))]
    torch.testing.assert_close(seen, live, **CLOSE)
    assert len(seen) > 1


def test_decoding_stops_at_the_end_token_and_leaves_it_out(monkeypatch):
    generator = tiny_backbone("gpt2", "causal")
    cat, end = generator.framing.words([" cat"], 4)[0][0], generator.framing.end
    script = iter([[cat, end], [cat], [end]])
    monkeypatch.setattr(generator, "logits", lambda _: torch.eye(400)[next(script)])
    rows = [(writer(generator, 9), generator.prepare(random_prompt(generator, 2)), Row([9]))] * 2
    assert generator.answer(rows) == [{"output": "cat cat"}, {"output": ""}]


def test_rows_of_different_tasks_share_one_pass(generator, monkeypatch):
    values = {"kind": "classification", "labels": ["a", "b"], "spellings": [[5, 2], [5, 6, 2]], "max_tokens": 16}
    readouts = [load_readout(generator, values["kind"], values, {}), writer(generator, 1)]
    rows = [(readouts[n], generator.prepare(random_prompt(generator, 2 + n)), Row([9])) for n in range(2)]
    passes, read = [], generator.network.read
    monkeypatch.setattr(generator.network, "read", lambda *args: passes.append(args) or read(*args))
    assert [list(answer) for answer in generator.answer(rows)] == [["label", "probabilities", "unsure"], ["output"]]
    assert len(passes) == 1


@pytest.mark.parametrize("attention", ["joint", "causal", "isolated"])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
class TestPrefixLanguageModelling:
    """Three prompt rows, three input tokens and three target tokens in one pass."""

    def changed(self, family, attention, inputs=(9, 10, 11), targets=(20, 21, 22)):
        """For each place, whether its last state differs from that of the usual sequence."""
        generator = tiny_backbone(family, attention)
        prompt = Prompt(generator.embeddings[40:43])
        spans = [Span(0, prompt, (9, 10, 11), Tree.chain((20, 21, 22))), Span(0, prompt, inputs, Tree.chain(targets))]
        usual, other = (generator.network.decoder.run([span], Context())[0] for span in spans)
        return (usual != other).any(dim=1).tolist()

    def test_a_target_changes_no_prefix_state_and_no_earlier_target(self, family, attention):
        assert self.changed(family, attention, targets=(20, 30, 22)) == [False] * 7 + [True] * 2

    def test_the_last_input_token_reaches_back_as_far_as_the_mode_says(self, family, attention):
        unchanged = {"joint": 0, "isolated": 3, "causal": 5}[attention]
        assert self.changed(family, attention, inputs=(9, 10, 30)) == [False] * unchanged + [True] * (9 - unchanged)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_with_its_gate_shut_the_prefix_mask_is_the_causal_one_and_an_old_prompt_beside_it_is_open(family):
    joint, causal = (tiny_backbone(family, attention) for attention in ("joint", "causal"))
    old = random_prompt(causal, 3)
    shut = replace(old, ahead=torch.full((joint.layers, joint.heads), -100.0))
    row = [(9, 10, 11)], [Tree.chain((20,))]
    together = joint.network.read([joint.front(shut), joint.front(old)], row[0] * 2, row[1] * 2)[0]
    apart = [generator.states(generator.front(old), *row) for generator in (causal, joint)]
    torch.testing.assert_close(together, torch.cat(apart), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(*apart, atol=1e-3)
