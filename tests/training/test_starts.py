from types import SimpleNamespace

import pytest
import torch

from qtuning.errors import TrainingError
from qtuning.prompts.start_queue import Entry
from qtuning.training.starts import choose, nearest_entry, trial_losses


def learner(logits):
    """Each example is the numbers of its decisions, and option 0 is always right."""

    def decisions(_prompt, examples):
        places = [place for example in examples for place in example]
        return torch.tensor(logits)[places], torch.zeros(len(places), dtype=torch.long), list(map(len, examples))

    return SimpleNamespace(decisions=decisions)


def test_an_examples_loss_is_the_sum_over_its_decisions_in_any_batch():
    for size in (1, 2, 3):
        losses = trial_losses(learner([[0.0, 0.0]] * 3), None, [[0, 1], [2], []], size)
        assert losses.tolist() == pytest.approx([1.3863, 0.6931, 0], abs=1e-4)


def test_a_prompt_that_is_too_sure_but_mostly_right_beats_one_that_knows_nothing():
    examples = [[place] for place in range(5)]
    sure, blank = (learner(logits) for logits in ([[9.0, 0.0]] * 4 + [[0.0, 9.0]], [[0.0, 0.0]] * 5))
    assert trial_losses(sure, None, examples, 2).mean() < trial_losses(blank, None, examples, 2).mean()


def test_a_loss_that_is_not_finite_holds_the_arrival():
    with pytest.raises(TrainingError, match="no finite loss"):
        trial_losses(learner([[torch.nan, 0.0]]), None, [[0]], 1)


@pytest.mark.parametrize(
    ("losses", "generations", "chosen"),
    [
        ([[1, 2, 1, 2], [2, 1, 2, 1.2]], [1, 2], 1),
        ([[1, 2, 1, 2], [1.1, 2.1, 1.1, 2.1]], [1, 2], 0),
        ([[2, 1, 2, 1.2], [1, 2, 1, 2]], [2, 1], 0),
        ([[1, 2], [1, 2], [1, 2]], [0, 3, 3], 2),
        ([[1.0], [1.1]], [0, 1], 0),
        ([[5, 5], [1, 1], [2.9, 2.9], [3.1, 3.1]], [0, 1, 2, 3], 2),
    ],
    ids=["chance", "worse on every row", "more tasks", "a tie", "one row", "half of the lead"],
)
def test_the_most_trained_start_is_taken_unless_the_rows_tell_against_it(losses, generations, chosen):
    assert choose(torch.tensor(losses, dtype=torch.float32), generations) == chosen


EAST, NORTH = torch.eye(2)


def nearest(keys, key, task="new"):
    """`keys` are by lineage, of which each letter is a task."""
    found = nearest_entry([Entry(tuple(lineage), {}, one) for lineage, one in keys.items()], key, task)
    return found and "".join(found.lineage)


def test_an_encoder_takes_its_own_prompt_or_the_most_trained_one_in_the_nearest_line():
    keys = {"a": EAST, "b": NORTH, "ca": -EAST}
    assert [nearest(keys, EAST), nearest(keys, NORTH), nearest(keys, EAST, "b")] == ["ca", "b", "b"]


def test_a_key_of_zeros_is_not_known():
    assert nearest({"a": torch.zeros(2), "b": -EAST}, EAST) == "b"
    assert nearest({"a": torch.zeros(2), "b": None}, EAST) is None
