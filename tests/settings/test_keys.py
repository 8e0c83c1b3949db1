import pytest

from qtuning.errors import SettingError
from qtuning.settings import Settings
from qtuning.settings.keys import FIELDS, changed, flatten, parse_assignments, scope_of


def test_every_setting_has_a_scope_and_a_meaning():
    assert all(scope_of(key) and field.description for key, field in FIELDS.items())


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("queue.size = 3", 3),
        ("queue.eviction=none", "none"),
        ("evaluation.budget=all", "all"),
        ("evaluation.budget=0", 0),
        ("gate.min_score=0.5", 0.5),
        ("gate.min_score=none", None),
        ("prompt.gates=false", False),
    ],
)
def test_typed_text_becomes_the_right_value(assignment, value):
    changes = parse_assignments([assignment])
    assert flatten(changed(Settings(), changes))[next(iter(changes))] == value


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("queue.sise=3", "Did you mean queue.size"),
        ("eviction=pca", "Did you mean queue.eviction"),
        ("queue.size=0", "greater than or equal to 1"),
        ("queue.eviction=lru", "'pca', 'fifo', 'random' or 'none'"),
        ("gate.min_score=nan", "gate.min_score cannot be"),
        ("queue.size", "KEY=VALUE"),
        ("model=gpt2", "init --model"),
    ],
)
def test_a_bad_setting_names_its_cause(assignment, message):
    with pytest.raises(SettingError, match=message):
        changed(Settings(), parse_assignments([assignment]))
