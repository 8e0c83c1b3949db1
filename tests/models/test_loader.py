"""What loading refuses, and how large models fit: bf16 and gradient checkpointing."""

import json

import pytest
import torch

from qtuning.errors import ModelError, SettingError
from qtuning.inference.answerer import Answerer
from qtuning.models.compatibility import resolve_settings
from qtuning.models.loader import load_backbone
from qtuning.models.pins import pin_model
from qtuning.models.tokens.limits import shared_positions
from qtuning.settings import Machine, Settings
from tests.learners import learn, tiny_backbone, tiny_pin, tiny_settings
from tests.tiny import tiny_generation, tiny_model, tiny_task

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]),
]
LARGE = [("t5", "isolated"), ("gpt2", "joint"), ("llama", "causal")]


def edited_model(folder, family, **changes):
    path = tiny_model(folder, family) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return str(folder)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", [*LARGE, ("bert", "isolated")], ids="-".join)
def test_checkpointing_keeps_less_and_trains_the_same_prompts(model, device):
    """A cached prompt's keys neither grow nor lose their gradient when a layer runs twice."""
    plain = tiny_backbone(*model, device)
    saving = load_backbone(plain.pin, tiny_settings(plain), Machine(device=device, checkpointing=True))

    def kept_and_snapshot(backbone):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t.detach(), lambda t: t):
            snapshot = learn(backbone, table=tiny_task(6), train={"steps": 2}, prompt={"mlp": False}).snapshot
        return sum(kept), snapshot

    (all_kept, expected), (kept, snapshot) = kept_and_snapshot(plain), kept_and_snapshot(saving)
    assert snapshot == expected
    assert kept < all_kept * 0.75


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", LARGE, ids="-".join)
def test_a_model_in_bf16_learns_and_answers_close_to_float32(model, device):
    full = tiny_backbone(*model)
    machine = Machine(device=device, checkpointing=True)
    half = load_backbone(full.pin, tiny_settings(full, precision="bfloat16"), machine)
    assert {parameter.dtype for parameter in half.model.parameters()} == {torch.bfloat16}
    table = tiny_generation(4)
    before, after = (learn(half, table=table, kind="generation", train={"steps": steps}) for steps in (0, 3))
    assert after.report.loss < before.report.loss
    assert list(Answerer(half, after.snapshot).answer(["cat"])[0]) == ["output", "cut"]
    snapshot = learn(half, after.memory, tiny_task(3), train={"steps": 1}).snapshot
    ours, exact = (Answerer(backbone, snapshot).answer(["cat dog"])[0]["probabilities"] for backbone in (half, full))
    assert ours == pytest.approx(exact, abs=0.03)


def test_a_models_own_code_is_never_run(tmp_path):
    auto_map = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    folder = edited_model(tmp_path, "gpt2", auto_map=auto_map)
    (tmp_path / "own.py").write_text("raise SystemExit('the code of the model ran')")
    backbone = load_backbone(pin_model(folder), Settings(), Machine(device="cpu"))
    assert type(backbone.model).__module__.startswith("transformers.models.gpt2")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised"),
        ({"architectures": ["T5EncoderModel"]}, "only the encoder"),
        ({"eos_token_id": None}, "no eos_token_id"),
    ],
)
def test_an_unsupported_model_is_refused_when_it_is_pinned(tmp_path, changes, message):
    with pytest.raises(ModelError, match=message):
        pin_model(edited_model(tmp_path, "t5", **changes))


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        (
            "gpt2",
            {"queue": {"use": "attend", "size": 16}, "prefix": {"length": 10}},
            "170 of the 192 positions.*queue.size",
        ),
        ("t5", {"attention": "causal"}, "attention=causal does not go with"),
        ("bert", {"precision": "bfloat16"}, "precision=bfloat16 does not go with"),
    ],
)
def test_settings_that_do_not_suit_the_model_are_refused(family, settings, message):
    with pytest.raises(SettingError, match=message):
        resolve_settings(tiny_pin(family), Settings(**settings))


def test_a_sliding_window_bounds_the_positions():
    config = {"model_type": "qwen2", "max_position_embeddings": 4096, "sliding_window": 512}
    assert [shared_positions(config | {"use_sliding_window": used}) for used in (False, True)] == [4096, 512]
