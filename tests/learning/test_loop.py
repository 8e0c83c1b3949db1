"""One step's gradients: retention, and a batch in parts."""

import pytest
import torch

from qtuning.errors import TrainingError
from qtuning.inference.answerer import Answerer
from qtuning.learning import retention as retention_module
from qtuning.learning.composer import Composer
from qtuning.learning.device import device_faults
from qtuning.learning.loop import Gradients
from qtuning.learning.memory import Memory
from qtuning.learning.prompt import Prompt
from qtuning.learning.retention import Retention
from tests.learners import learn, tiny_backbone
from tests.tiny import tiny_task


@pytest.fixture
def gradients():
    torch.manual_seed(0)
    backbone = tiny_backbone()
    trained = learn(backbone)
    memory, readout = Memory.from_bytes(trained.memory), Answerer(backbone, trained.snapshot).readout
    options = {"scale": 0.1, "mlp_width": 128, "aggregation": True, "gates": torch.zeros(2, 4, 3), "depth_layers": 2}
    retention = Retention(readout, Prompt(torch.randn(5, 32)), readout.encode(tiny_task(8)), weight=0.01)
    return Gradients(backbone, Composer(memory, torch.randn(2, 32), **options), readout, retention)


def spy_on_loss(readout, monkeypatch, most_rows):
    """Takes the dropout out, and runs out of memory on a part of more rows. Returns the sizes that went through."""
    loss, sizes = readout.loss, []

    def limited(prompt, examples, training):
        if len(examples) > most_rows:
            raise torch.OutOfMemoryError
        sizes.append(len(examples))
        return loss(prompt, examples, training=False)

    monkeypatch.setattr(readout, "loss", limited)
    return sizes


def test_retention_sends_gradient_to_the_prefix_and_nowhere_else(gradients):
    gradients.add_retention(range(8))
    reached = [name for name, parameter in gradients.composer.named_parameters() if parameter.grad is not None]
    assert reached == ["prefix"]
    assert gradients.composer.prefix.grad.abs().max() > 0
    assert all(parameter.grad is None for parameter in gradients.readout.parameters())


def test_retention_is_the_kl_from_the_new_prefix_to_the_previous_prompt(gradients):
    retention, prefix = gradients.retention, gradients.composer.prefix_alone()
    new, previous = (
        torch.distributions.Categorical(logits=torch.cat(retention.readout.log_probabilities(p, retention.examples)))
        for p in (prefix, retention.previous)
    )
    expected = torch.distributions.kl_divergence(new, previous).sum()
    torch.testing.assert_close(retention.divergence(prefix, range(8)), expected)


@pytest.mark.parametrize(("room", "computed"), [(1000, [8]), (3 * 5, [8, 3])])
def test_the_previous_side_is_computed_once_while_the_cache_has_room(gradients, monkeypatch, room, computed):
    monkeypatch.setattr(retention_module, "CACHED_NUMBERS", room)
    readout, previous, sizes = gradients.readout, gradients.retention.previous, []
    retention, compute = Retention(readout, previous, gradients.retention.examples, 0.01), readout.log_probabilities

    def counted(prompt, examples):
        sizes.extend([len(examples)] if prompt is previous else [])
        return compute(prompt, examples)

    monkeypatch.setattr(readout, "log_probabilities", counted)
    first, second = (retention.divergence(gradients.composer.prefix_alone(), range(8)) for _ in range(2))
    assert sizes == computed
    torch.testing.assert_close(first, second)


def test_after_running_out_of_memory_the_same_batch_gives_the_same_gradients(gradients, monkeypatch):
    def step(most_rows):
        with monkeypatch.context() as patch:
            sizes = spy_on_loss(gradients.readout, patch, most_rows)
            loss = gradients.compute(gradients.retention.examples, range(8))
        return sizes, loss, [parameter.grad for parameter in gradients.composer.parameters()]

    whole, parts = step(8), step(3)
    assert (whole[0], parts[0]) == ([8], [2, 2, 2, 2])
    torch.testing.assert_close(parts[1:], whole[1:], atol=1e-5, rtol=1e-4)


def test_a_row_that_does_not_fit_is_a_training_error(gradients, monkeypatch):
    spy_on_loss(gradients.readout, monkeypatch, most_rows=0)
    with pytest.raises(TrainingError, match="too little memory for one row"), device_faults(torch.device("cpu")):
        gradients.compute(gradients.retention.examples, [])
