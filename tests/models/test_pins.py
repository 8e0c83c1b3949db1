"""Pinning, loading and tokenising a model, and the settings that it allows."""

import json
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest
import safetensors.torch
import torch

from qtuning.errors import ModelError, SettingError
from qtuning.models.compatibility import check_kind, count_cut, resolve_settings
from qtuning.models.loader import load_backbone
from qtuning.models.pins import pin_model
from qtuning.models.tokens.tokenizer import load_tokenizer
from qtuning.settings import Machine, Settings
from tests.learners import tiny_pin
from tests.tiny import VOCABULARY


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(tiny_pin().id, tmp_path / "model")


def test_a_folder_is_pinned_by_its_content(folder):
    (folder / "README.md").write_text("Notes do not count.")
    pin = pin_model(str(folder))
    assert pin.commit == tiny_pin().commit
    with (folder / "tokenizer.json").open("a") as file:
        file.write("\n")
    with pytest.raises(ModelError, match="changed after the stream pinned them"):
        load_backbone(pin, Settings(), Machine())


def test_an_unsupported_architecture_is_refused(folder):
    (folder / "config.json").write_text(json.dumps({"model_type": "vit"}))
    with pytest.raises(ModelError, match="'vit' is not supported"):
        pin_model(str(folder))


def test_a_name_that_is_no_model_is_refused(tmp_path):
    with pytest.raises(ModelError, match="is not a folder"):
        pin_model(str(tmp_path / "missing"))
    with pytest.raises(ModelError, match=r"no config\.json"):
        pin_model(str(tmp_path))


def test_a_missing_weight_is_not_filled_in_at_random(folder):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    del weights["embeddings.LayerNorm.bias"]
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    with pytest.raises(ModelError, match=r"lack embeddings\.LayerNorm\.bias"):
        load_backbone(pin_model(str(folder)), Settings(), Machine())


def test_loading_is_silent(capfd):
    load_backbone(tiny_pin(), Settings(), Machine())
    assert capfd.readouterr() == ("", "")


def test_a_gpu_that_is_not_there_is_a_clear_error():
    with pytest.raises(SettingError, match="Set device=auto"):
        load_backbone(tiny_pin(), Settings(), Machine(device=f"cuda:{torch.cuda.device_count()}"))


def test_pinning_and_counting_do_not_import_torch():
    code = (
        "import sys, pyarrow; from qtuning.models.compatibility import count_cut;"
        "from qtuning.models.pins import pin_model; from qtuning.settings import Settings;"
        "count_cut(pin_model(sys.argv[1]), Settings(), pyarrow.table({'text': ['a']})); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tiny_pin().id], text=True) == "False\n"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, ("isolated", True, True, True)),
        ({"attention": "joint"}, ("joint", True, False, True)),
        ({"method": "paper", "queue": {"use": "attend"}}, ("joint", False, False, False)),
        ({"prompt": {"gates": False}}, ("isolated", False, True, True)),
    ],
)
def test_auto_is_decided_once(values, expected):
    settings = resolve_settings(tiny_pin(), Settings(**values))
    assert (settings.attention, settings.prompt.gates, settings.prompt.depth, settings.readout.all_layers) == expected
    assert resolve_settings(tiny_pin(), settings) == settings


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"attention": "causal"}, "attention=causal"),
        ({"method": "paper", "attention": "isolated"}, "method=paper"),
        ({"method": "paper"}, "queue.use=start"),
        ({"method": "paper", "queue": {"use": "attend"}, "prompt": {"gates": True}}, "prompt.gates"),
        ({"attention": "joint", "prompt": {"depth": True}}, "prompt.depth"),
    ],
)
def test_a_bad_combination_is_named(values, named):
    with pytest.raises(SettingError, match=named):
        resolve_settings(tiny_pin(), Settings(**values))


def test_an_encoder_refuses_to_write_and_names_a_model_that_can():
    with pytest.raises(ModelError, match="flan-t5"):
        check_kind(tiny_pin(), "generation")


@pytest.mark.parametrize(("cats", "dogs", "kept"), [(500, 500, (8, 8)), (500, 2, (14, 2)), (3, 90_000, (3, 13))])
def test_cutting_a_pair_keeps_some_of_both_texts(cats, dogs, kept):
    (row,) = load_tokenizer(tiny_pin(), 19).encode(pa.table({"text": ["cat " * cats], "text_pair": ["dog " * dogs]}))
    assert (row.tokens.count("cat"), row.tokens.count("dog")) == kept


def test_a_typed_special_token_is_text():
    (row,) = load_tokenizer(tiny_pin(), 19).encode(pa.table({"text": ["a [SEP] cat"]}))
    assert row.ids.count(VOCABULARY.index("[SEP]")) == 1


@pytest.mark.parametrize(
    ("family", "max_tokens", "limit"), [("bert", 10, 10), ("bert", 999, 128), ("roberta", 999, 127)]
)
def test_count_cut_knows_the_setting_and_the_models_positions(family, max_tokens, limit):
    """A single text is read in pieces, up to 64 characters for each token. A pair is cut at the tokens."""
    pairs = pa.table({"text": ["cat " * (limit - 4), "cat " * (limit - 3)], "text_pair": ["cat"] * 2})
    assert count_cut(tiny_pin(family), Settings(train={"max_tokens": max_tokens}), pairs) == 1
    table = pa.table({"text": ["cat " * 16 * limit, "cat " * 16 * limit + "a", "cat"]})
    assert count_cut(tiny_pin(family), Settings(train={"max_tokens": max_tokens}), table) == 1
