import pytest
import torch

from qtuning.models.attention.masks import INPUT, PADDING, PROMPT, TARGET, add_prompt_bias, additive_mask, visible

PARTS = torch.tensor([[PROMPT, PROMPT, PADDING, INPUT, INPUT, TARGET, TARGET]])
SEEN = {
    "joint": ["1101100", "1101100", "1101100", "1101100", "1101110", "1101111"],
    "isolated": ["1100000", "1100000", "1101100", "1101100", "1101110", "1101111"],
    "causal": ["1000000", "1100000", "1101000", "1101100", "1101110", "1101111"],
}


@pytest.mark.parametrize("mode", SEEN)
def test_who_sees_whom(mode):
    seen = visible(mode, PARTS)
    assert ["".join(str(int(key)) for key in row) for row in seen[PARTS != PADDING]] == SEEN[mode]
    assert torch.equal(visible(mode, PARTS, first_query=3), seen[:, 3:])


@pytest.mark.parametrize("mode", SEEN)
def test_a_row_of_padding_gives_no_nan(mode):
    assert additive_mask(mode, torch.full((1, 3), PADDING)).softmax(dim=-1).isfinite().all()


def test_gates_bias_only_what_inputs_and_targets_give_the_prompt():
    parts = torch.tensor([[PROMPT, INPUT, TARGET]])
    gated = add_prompt_bias(torch.zeros(1, 1, 3, 3), torch.tensor([[[-2.0]]]), parts)
    assert gated[0, 0].tolist() == [[0, 0, 0], [-2, 0, 0], [-2, 0, 0]]
