from types import SimpleNamespace

import pytest
import torch

from qtuning.errors import TrainingError
from qtuning.learning.choice import choose, start_losses
from qtuning.settings.recipes import StartRules


def readout(logits):
    """Each example is the numbers of its decisions, and option 0 is always right."""

    def choices(_prompt, examples):
        places = [place for example in examples for place in example]
        return torch.tensor(logits)[places], torch.zeros(len(places), dtype=torch.long), list(map(len, examples))

    return SimpleNamespace(choices=choices)


def test_an_examples_loss_is_the_sum_over_its_decisions_in_any_batch():
    for size in (1, 2, 3):
        losses = start_losses(readout([[0.0, 0.0]] * 3), None, [[0, 1], [2], []], size)
        assert losses.tolist() == pytest.approx([1.3863, 0.6931, 0], abs=1e-4)


def test_a_prompt_that_is_too_sure_but_mostly_right_beats_one_that_knows_nothing():
    examples = [[place] for place in range(5)]
    sure, blank = (readout(logits) for logits in ([[9.0, 0.0]] * 4 + [[0.0, 9.0]], [[0.0, 0.0]] * 5))
    assert start_losses(sure, None, examples, 2).mean() < start_losses(blank, None, examples, 2).mean()


def test_a_loss_that_is_not_finite_holds_the_arrival():
    with pytest.raises(TrainingError, match="no finite loss"):
        start_losses(readout([[torch.nan, 0.0]]), None, [[0]], 1)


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
    assert choose(torch.tensor(losses, dtype=torch.float32), generations, StartRules()) == chosen
