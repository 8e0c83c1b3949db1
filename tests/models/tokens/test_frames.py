"""Rows as tokens, and the model's positions."""

import pyarrow as pa
import pytest

from qtuning.errors import SettingError
from qtuning.inference.answerer import Answerer
from qtuning.models.compatibility import count_cut
from qtuning.models.tokens.frames import load_framing
from qtuning.settings import Settings
from tests.learners import learn, tiny_backbone, tiny_pin

LONG = "cat " * 300


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("t5", "cat cat cat cat cat</s> dog dog</s>"),
        ("gpt2", "cat cat cat\ndog dog\nAnswer:"),
        ("llama", "<s>cat cat\ndog dog\nAnswer:"),
    ],
)
def test_a_pair_loses_its_longer_text_first_and_keeps_its_frame(family, expected):
    framing = load_framing(tiny_pin(family))
    (row,) = framing.rows(pa.table({"text": [LONG], "text_pair": ["dog dog"]}), 9)
    assert framing.tokenizer.decode(framing.frame(row, 9), skip_special_tokens=False) == expected


@pytest.mark.parametrize(("family", "read"), [("t5", "cat dog"), ("gpt2", "cat</s> dog")])
def test_an_end_token_that_a_user_typed_ends_nothing(family, read):
    framing = load_framing(tiny_pin(family))
    (ids,) = framing.words(["cat</s> dog"], 16)
    assert framing.end not in ids
    assert framing.spell(ids) == read


@pytest.mark.parametrize("attention", ["causal", "joint"])
@pytest.mark.parametrize(
    ("kind", "answers"),
    [("classification", {"label": [LONG + "a", LONG + "b"]}), ("generation", {"target": [LONG] * 2}), ("text", {})],
)
def test_prompt_input_and_target_never_pass_the_positions(kind, answers, attention, monkeypatch):
    """The prefix leaves 40 of the 192 positions."""
    generator, positions = tiny_backbone("gpt2", attention), []
    embed = generator.model.transformer.wpe.forward
    monkeypatch.setattr(generator.model.transformer.wpe, "forward", lambda at: positions.append(at.max()) or embed(at))
    changes = {"prefix": {"length": 150}, "queue": {"size": 1}, "train": {"steps": 1}}
    trained = learn(generator, table=pa.table({"text": [LONG] * 2, **answers}), kind=kind, **changes)
    Answerer(generator, trained.snapshot).answer([LONG])
    assert 185 < max(positions) < 192


def test_a_queue_that_grows_without_eviction_is_stopped_before_the_last_position():
    generator, table = tiny_backbone("gpt2", "causal"), pa.table({"text": ["cat"], "target": ["cat"]})
    changes = {
        "prompt": {"length": 90},
        "queue": {"use": "attend", "size": 1, "eviction": "none"},
        "prefix": {"length": 3},
        "train": {"steps": 1},
    }
    first = learn(generator, table=table, kind="generation", **changes)
    with pytest.raises(SettingError, match=r"192 positions.*183 rows.*queue\.eviction"):
        learn(generator, first.memory, table, kind="generation", **changes)


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_rows_with_a_cut_input_or_target_are_counted(family):
    pin, settings = tiny_pin(family), Settings(train={"max_tokens": 16})
    table = pa.table({"text": ["cat", LONG, "cat", LONG], "target": ["cat", "cat", LONG, LONG]})
    assert count_cut(pin, settings, table) == 3
    assert count_cut(pin, settings, table.drop_columns("target")) == 2
    assert count_cut(pin, settings, table.slice(0, 1)) == 0
