"""The oneDNN layers, whatever the maker of this machine's processor."""

from copy import deepcopy

import pytest
import torch

from qtuning.models import frozen_linear


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("rows", [3, 8, 37, 300])
def test_they_give_the_outputs_and_gradients_of_the_plain_layers(rows, monkeypatch):
    monkeypatch.setattr(frozen_linear, "_is_amd", lambda: True)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    torch.manual_seed(0)
    plain, states = torch.nn.Linear(24, 40).requires_grad_(False), torch.randn(1, rows, 24, requires_grad=True)
    frozen_linear.use_onednn(changed := deepcopy(plain))
    assert type(changed) is not type(plain)
    found = [(out := layer(states), *torch.autograd.grad(out.sin().sum(), states)) for layer in (plain, changed)]
    torch.testing.assert_close(*found)
