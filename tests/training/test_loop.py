"""One step's gradients: retention, and a batch in parts."""

from types import SimpleNamespace

import pytest
import torch

from qtuning.errors import TrainingError
from qtuning.inference.answerer import Answerer
from qtuning.models.device import device_faults
from qtuning.prompts import retention as retention_module
from qtuning.prompts.composer import Composer
from qtuning.prompts.prompt import Prompt
from qtuning.prompts.retention import Retention
from qtuning.training.loop import Gradients
from tests.learners import learn, tiny_backbone
from tests.tiny import tiny_task


@pytest.fixture(scope="module")
def readout():
    return Answerer(tiny_backbone(), learn(tiny_backbone()).snapshot).readout


@pytest.fixture
def gradients(readout):
    torch.manual_seed(0)
    options = {
        "scale": 0.1,
        "mlp": True,
        "aggregation": True,
        "attention_bias": torch.zeros(2, 4, 3),
        "depth_layers": 2,
    }
    retention = Retention(readout.log_probabilities, Prompt(torch.randn(5, 32)), readout.encode(tiny_task(8)), 0.01)
    return Gradients(Composer(*torch.randn(3, 2, 32), **options), retention)


def limited(readout, most_examples):
    """An objective that runs out of memory on a part of more examples, and lists the sizes that went through."""

    def loss(prompt, examples):
        if len(examples) > most_examples:
            raise torch.OutOfMemoryError
        objective.sizes.append(len(examples))
        return readout.loss(prompt, examples)

    return (objective := SimpleNamespace(loss=loss, terms=len, sizes=[]))


def test_retention_sends_gradient_to_the_prefix_and_nowhere_else(gradients):
    gradients.add_retention(range(8))
    reached = [name for name, parameter in gradients.composer.named_parameters() if parameter.grad is not None]
    assert reached == ["prefix"]
    assert gradients.composer.prefix.grad.abs().max() > 0


def test_retention_is_the_kl_from_the_new_prefix_to_the_previous_prompt(gradients):
    retention, prefix = gradients.retention, gradients.composer.prefix_alone()
    new, previous = (
        torch.distributions.Categorical(logits=torch.cat(retention.outputs(p, retention.examples)))
        for p in (prefix, retention.previous)
    )
    expected = torch.distributions.kl_divergence(new, previous).sum()
    torch.testing.assert_close(retention.divergence(prefix, range(8)), expected)


@pytest.mark.parametrize(("room", "computed"), [(1000, [8]), (3 * 5, [8, 3])])
def test_the_previous_side_is_computed_once_while_the_cache_has_room(gradients, monkeypatch, room, computed):
    monkeypatch.setattr(retention_module, "CACHED_NUMBERS", room)
    outputs, previous, sizes = gradients.retention.outputs, gradients.retention.previous, []

    def counted(prompt, examples):
        sizes.extend([len(examples)] if prompt is previous else [])
        return outputs(prompt, examples)

    retention = Retention(counted, previous, gradients.retention.examples, 0.01)
    first, second = (retention.divergence(gradients.composer.prefix_alone(), range(8)) for _ in range(2))
    assert sizes == computed
    torch.testing.assert_close(first, second)


def test_after_running_out_of_memory_the_same_batch_gives_the_same_gradients(gradients, readout):
    def step(most_examples):
        objective = limited(readout, most_examples)
        loss = gradients.compute(objective, gradients.retention.examples, range(8))
        return objective.sizes, loss, [parameter.grad for parameter in gradients.composer.parameters()]

    whole, parts = step(8), step(3)
    assert (whole[0], parts[0]) == ([8], [2, 2, 2, 2])
    torch.testing.assert_close(parts[1:], whole[1:], atol=1e-5, rtol=1e-4)


def test_a_row_that_does_not_fit_is_a_training_error(gradients, readout):
    with pytest.raises(TrainingError, match="too little memory for one row"), device_faults(torch.device("cpu")):
        gradients.compute(limited(readout, 0), gradients.retention.examples, [])
