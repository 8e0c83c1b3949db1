"""PEFT and the stock model compute each adapter's logits. Nothing of ours takes part on that side."""

import peft
import pytest
import torch
import transformers

from qtuning.exports.adapter import adapter_files, obstacle
from qtuning.models.attention.spans import Tree
from qtuning.prompts.prompt import Prompt
from qtuning.prompts.snapshot import Snapshot
from tests.learners import MODELS, tiny_backbone, tiny_pin

DECODERS = ("gpt2", "llama", "qwen2", "qwen3", "smollm3")
INPUTS, TARGETS = [5, 9, 4, 11, 7], [6, 10]


def random_snapshot(backbone, depth=False, gates=False):
    torch.manual_seed(0)
    prompt = Prompt(
        torch.randn(4, backbone.width) * backbone.embeddings.std(),
        torch.full((backbone.layers, backbone.heads, 4), -2.0) if gates else None,
        torch.randn(backbone.layers, 4, backbone.width) if depth else None,
    )
    return Snapshot("generation", False, backbone.pin.commit, backbone.attention, {}, prompt, {})


def difference(backbone, snapshot, folder):
    """The most that a logit of PEFT's differs from ours."""
    for name, data in adapter_files(backbone.pin, snapshot, lambda: backbone).items():
        (folder / name).write_bytes(data)
    with torch.no_grad():
        ours = backbone.logits(backbone.states(backbone.prepare(snapshot.prompt), [INPUTS], [Tree.chain(TARGETS)]))
        if backbone.pin.family == "decoder":
            stock, tokens = transformers.AutoModelForCausalLM, {"input_ids": [INPUTS + TARGETS]}
        else:
            stock, tokens = (
                transformers.AutoModelForSeq2SeqLM,
                {"input_ids": [INPUTS], "decoder_input_ids": [[0, *TARGETS]]},
            )
        model = peft.PeftModel.from_pretrained(stock.from_pretrained(backbone.pin.id), folder)
        theirs = model(**{name: torch.tensor(ids) for name, ids in tokens.items()}).logits[0, -len(ours) :]
    return float((ours - theirs).abs().max())


@pytest.mark.parametrize(("family", "attention"), [model for model in MODELS if model[0] in ("t5", *DECODERS)])
def test_there_is_an_obstacle_exactly_where_peft_s_logits_differ(family, attention, tmp_path):
    backbone = tiny_backbone(family, attention)
    plain = random_snapshot(backbone)
    cause = obstacle(backbone.pin, plain)
    assert (cause is None) == (attention == ("joint" if family == "t5" else "causal"))
    if cause:
        assert f"attention={attention}" in cause
        assert difference(backbone, plain, tmp_path) > 1e-3
        return
    assert difference(backbone, plain, tmp_path) < 1e-4
    gated = random_snapshot(backbone, gates=True)
    assert "no attention bias" in obstacle(backbone.pin, gated)
    assert difference(backbone, gated, tmp_path) > 1e-3


@pytest.mark.parametrize("family", DECODERS)
def test_depth_offsets_become_prefix_tuning(family, tmp_path):
    backbone = tiny_backbone(family, "causal")
    snapshot = random_snapshot(backbone, depth=True)
    assert obstacle(tiny_pin(family), snapshot) is None
    assert difference(backbone, snapshot, tmp_path) < 1e-4
    assert peft.PeftConfig.from_pretrained(tmp_path).peft_type == "PREFIX_TUNING"
