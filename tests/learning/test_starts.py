"""Warm starts: which one a task takes, how it moves, and that there are never too many."""

import pytest
import torch
from torch.nn.functional import normalize

from qtuning.errors import SettingError
from qtuning.learning.memory import Memory
from qtuning.learning.snapshot import Snapshot
from qtuning.learning.starts import MERGED, Starts
from qtuning.settings.recipes import StartRules
from tests.learners import change_recipe, learn, learn_stream, tiny_backbone

RULES = StartRules()
FOLLOW, FADE = RULES.follow, RULES.fade
KEPT = FOLLOW * (1 - FADE)
EAST, NORTH, UP = torch.eye(3)
NEARLY_EAST = normalize(EAST + 0.1 * NORTH, dim=0)


def parts(value):
    return {"rows": torch.full((2, 4), float(value))}


def values(starts):
    return {start.source: pytest.approx(float(start.parts["rows"].mean())) for start in starts.known}


def test_a_task_takes_the_start_of_a_like_task_and_no_other():
    starts = Starts(parts(0)).after("east", EAST, parts(1), RULES).after("north", NORTH, parts(2), RULES)
    assert starts.nearest(NEARLY_EAST, RULES.like).source == "east"
    assert starts.nearest(UP, RULES.like) is None


def test_a_like_task_moves_its_start_and_leaves_the_others():
    starts = Starts(parts(0)).after("east", EAST, parts(1), RULES).after("north", NORTH, parts(2), RULES)
    moved = starts.after("next", NEARLY_EAST, parts(5), RULES)
    assert values(moved) == {"north": 2 * KEPT, "next": (1 - FOLLOW) * (1 - FADE) * KEPT + 5 * KEPT}


def test_a_start_stays_bounded_when_every_task_pushes_the_same_way():
    starts, seen = Starts(parts(0)), []
    for _ in range(400):
        taken = starts.nearest(EAST, RULES.like)
        seen.append(float(taken.parts["rows"].mean()) if taken else 0.0)
        starts = starts.after("task", EAST, parts(seen[-1] + 1), RULES)
    assert seen[-1] == pytest.approx(seen[200], rel=1e-3)
    assert seen[-1] < 1 / FADE


def test_cutting_merges_the_two_most_alike():
    starts = Starts(parts(0))
    for name, key, value in [("a", EAST, 2), ("b", UP, 8), ("c", normalize(0.3 * EAST + NORTH, dim=0), 4)]:
        starts = starts.after(name, key, parts(value), RULES)
    assert values(starts.cut(2)) == {"b": 8 * KEPT, MERGED: 3 * KEPT}
    assert [len(starts.cut(keep).known) for keep in range(5)] == [0, 1, 2, 3, 3]


@pytest.mark.parametrize("keep", [0, 2])
def test_starts_come_back_from_a_stored_memory(keep):
    starts = Starts(parts(7)).after("east", EAST, parts(1), RULES).after("north", NORTH, parts(2), RULES).cut(keep)
    stored = Memory(torch.empty(0, 4), torch.empty(0, 4), starts=starts).to_bytes()
    loaded = Memory.from_bytes(stored)
    assert values(loaded.starts) == values(starts)
    assert loaded.to_bytes() == stored


def test_a_task_begins_with_the_rows_gates_and_depth_of_its_start():
    backbone = tiny_backbone()
    first = learn(backbone, name="first")
    (start,) = Memory.from_bytes(first.memory).starts.known
    second = learn(backbone, first.memory, train={"steps": 0})
    prompt = Snapshot.from_bytes(second.snapshot).prompt
    assert (first.report.started_from, second.report.started_from) == (None, "first")
    assert start.parts["depth"].abs().max() > 0
    found = {"rows": prompt.rows[-2:], "gates": prompt.gates[..., -1], "depth": prompt.depth[:, -2:]}
    torch.testing.assert_close(found, start.parts)


def test_a_task_without_a_warm_start_neither_takes_nor_moves_one():
    backbone = tiny_backbone()
    first = learn(backbone, name="first")
    second = learn(backbone, first.memory, prompt={"warm_start": False}, train={"steps": 0})
    assert second.report.started_from is None
    assert not Snapshot.from_bytes(second.snapshot).prompt.depth.any()
    torch.testing.assert_close(*(Memory.from_bytes(one.memory).starts.tensors() for one in (first, second)))


def test_de_q_bounds_the_starts_as_it_does_the_queue(monkeypatch):
    assert {one.report.started_from for one in learn_stream(tiny_backbone(), 3, queue={"size": 1})} == {None}
    change_recipe(monkeypatch, starts=StartRules(like=2.0))
    stream = learn_stream(tiny_backbone(), 5)
    assert [len(Memory.from_bytes(one.memory).starts.known) for one in stream] == [1, 2, 3, 3, 3]


def test_a_generative_model_refuses_a_warm_start():
    with pytest.raises(SettingError, match=r"prompt\.warm_start=true does not go with"):
        learn(tiny_backbone("gpt2", "causal"), prompt={"warm_start": True})
