"""What a sentence-transformers model says of itself."""

import json
import shutil

import pytest
import torch
from transformers import AutoModel

from qtuning import Export, Stream
from qtuning.errors import ModelError, SettingError
from qtuning.models.backbone import no_prompt
from qtuning.models.encoder import Text
from qtuning.models.loader import load_backbone
from qtuning.models.pins import DEFAULT_MODEL, model_file, pin_model
from qtuning.models.presets import first_defaults, new_settings
from qtuning.settings import Machine
from tests.learners import tiny_pin
from tests.streams import SMALL, drain, new_stream, rows
from tests.tiny import tiny_model


def stating(folder, pooling, length=None, **config):
    tiny_model(folder)
    (folder / "1_Pooling").mkdir()
    files = {
        "modules.json": [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}],
        "1_Pooling/config.json": pooling,
        "sentence_bert_config.json": {"max_seq_length": length},
        "config_sentence_transformers.json": config,
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return pin_model(str(folder))


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode": "max", "include_prompt": True}, lambda states: states.amax(dim=0)),
        ({"pooling_mode_lasttoken": True}, lambda states: states[-1]),
        ({"pooling_mode_mean_tokens": True}, lambda states: states.mean(dim=0)),
    ],
)
def test_the_last_layer_is_pooled_as_stated(tmp_path, pooling, expected):
    pin, texts = stating(tmp_path, pooling), [[2, 9, 3], [2, 20, 21, 22, 3]]
    encoder = load_backbone(pin, new_settings(pin, {}), Machine(device="cpu"))
    found = encoder.pooled([no_prompt(encoder)] * 2, [Text(ids, [0] * len(ids), None) for ids in texts])[:, -1]
    stock = AutoModel.from_pretrained(pin.id).eval()
    states = torch.stack([expected(stock(torch.tensor([ids])).last_hidden_state[0]) for ids in texts])
    torch.testing.assert_close(found, torch.nn.functional.normalize(states))


@pytest.mark.parametrize(
    ("config", "prefix"),
    [
        ({"prompts": {"query": "q: ", "Classification": "c: "}, "default_prompt_name": "query"}, "c: "),
        ({"prompts": {"query": "q: "}, "default_prompt_name": "query"}, "q: "),
        ({"prompts": {"query": "q: "}, "default_prompt_name": None}, ""),
    ],
)
def test_its_prompt_and_length_are_defaults_that_the_user_can_change(tmp_path, config, prefix):
    pin = stating(tmp_path, {"pooling_mode": "cls"}, 20, **config)
    stated, chosen = new_settings(pin, {}), new_settings(pin, {"encoder.text_prefix": "x", "train.max_tokens": 30})
    assert (stated.encoder.text_prefix, stated.train.max_tokens) == (prefix, 20)
    assert (chosen.encoder.text_prefix, chosen.train.max_tokens, chosen.encoder.pooling) == ("x", 30, "cls")


def test_a_statement_that_cannot_be_kept_is_refused(tmp_path):
    pin = stating(tmp_path, {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True})
    with pytest.raises(SettingError, match=r"states what qtuning cannot do.*cls\+mean"):
        new_settings(pin, {})
    assert new_settings(pin, {"encoder.pooling": "cls"}).encoder.pooling == "cls"
    (tmp_path / "modules.json").write_text("{")
    with pytest.raises(ModelError, match="files are damaged"):
        new_settings(pin, {})
    with pytest.raises(SettingError, match="text_prefix do not go with"):
        new_settings(tiny_pin("t5"), {"encoder.text_prefix": "x"})


def test_a_copy_of_e5_keeps_its_prefix_under_any_name(tmp_path):
    """transformers saves no file of sentence-transformers, and no name."""
    pin = pin_model(DEFAULT_MODEL)
    load_backbone(pin, new_settings(pin, {}), Machine(device="cpu")).model.half().save_pretrained(tmp_path / "ours")
    shutil.copy(model_file(pin, "tokenizer.json"), tmp_path / "ours")
    assert new_settings(pin_model(str(tmp_path / "ours")), {}).encoder.text_prefix == "query: "


@pytest.mark.parametrize(
    ("folder", "card", "prefix"),
    [
        ("multilingual-e5-base", "", "query: "),
        ("models--intfloat--e5-large-v2/snapshots/abc", "", "query: "),
        ("model", "---\nlicense: mit\n---\n\n# E5-base-v2\n", "query: "),
        ("modernbert-embed-base", "", "classification: "),
        ("phone5-base", "# Ours\nIt beats e5-base.\n# E5-base\n", ""),
    ],
)
def test_a_folder_is_known_by_its_name_or_its_card(tmp_path, folder, card, prefix):
    (tiny_model(tmp_path / folder) / "README.md").write_text(card)
    assert new_settings(pin_model(str(tmp_path / folder)), {}).encoder.text_prefix == prefix


@pytest.mark.parametrize(
    ("folder", "card"), [("e5-base-tickets", ""), ("model", "---\nbase_model:\n- intfloat/e5-base\n---\n")]
)
def test_the_prefix_of_a_model_tuned_from_e5_is_asked_for(tmp_path, folder, card):
    pin = stating(tmp_path / folder, {"pooling_mode": "mean"})
    (tmp_path / folder / "README.md").write_text(card)
    with pytest.raises(SettingError, match=r"derive from e5-base.*--set encoder.text_prefix=query: "):
        new_settings(pin, {})
    chosen = new_settings(pin, {"encoder.text_prefix": "query:"})
    assert chosen.encoder.text_prefix == "query:"
    assert first_defaults(pin, chosen, 2)["encoder.text_prefix"] == ""
    pin = stating(tmp_path / "e5-base-told", {}, prompts={"own": "ticket: "}, default_prompt_name="own")
    assert new_settings(pin, {}).encoder.text_prefix == "ticket: "


def test_an_embedding_model_built_on_a_decoder_is_refused(tmp_path):
    modules = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
    (tiny_model(tmp_path, "qwen3") / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(ModelError, match="embedding model built on a decoder"):
        pin_model(str(tmp_path))


def test_a_text_prefix_is_the_same_as_typing_it_and_goes_with_an_export(tmp_path):
    settings = {"readout.label_words": False, "encoder.pooling": "cls"}
    prefixed = Stream.init(
        tmp_path / "a", model=tiny_pin().id, settings=SMALL | settings | {"encoder.text_prefix": "it:"}
    )
    typed = new_stream(tmp_path / "b", **settings)
    prefixed.add("t", rows())
    typed.add(
        "t", {name: [row | {"text": f"it: {row['text']}"} for row in t.to_pylist()] for name, t in rows().items()}
    )
    drain(prefixed), drain(typed)
    prefixed.export("t", tmp_path / "export")
    assert (
        Export(tmp_path / "export").predict(["cat"])
        == prefixed.predict("t", ["cat"])
        == typed.predict("t", ["it: cat"])
    )
