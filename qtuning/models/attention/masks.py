"""The attention masks. A sequence is a prompt, an input and a target, in that order, with padding anywhere.

| mode     | prompt sees         | input sees            |
|----------|---------------------|-----------------------|
| joint    | prompt, input       | prompt, input         |
| isolated | prompt              | prompt, input         |
| causal   | earlier prompt rows | prompt, earlier input |

A target token sees the prompt, the input and earlier targets. Nothing else sees a target.
"""

import torch
from torch import Tensor

PROMPT, INPUT, TARGET, PADDING = range(4)


def visible(mode: str, parts: Tensor, first_query: int = 0) -> Tensor:
    """[batch, queries, n] booleans for `parts` [batch, n]. The queries are the places from `first_query` on.

    Every place sees itself, so that padding has something to attend to and never turns into NaN.
    """
    places = torch.arange(parts.shape[1], device=parts.device)
    asking = places[first_query:, None]
    query, key = parts[:, first_query:, None], parts[:, None, :]
    seen = (places <= asking) & (key != PADDING)
    if mode == "joint":
        seen = seen | (key <= INPUT)
    elif mode == "isolated":
        seen = seen | ((key <= INPUT) & (key <= query))
    return seen | (places == asking)


def additive_mask(mode: str, parts: Tensor, first_query: int = 0, dtype: torch.dtype = torch.float32) -> Tensor:
    """`visible` as an additive 4-D mask, [batch, 1, queries, n]."""
    seen = visible(mode, parts, first_query)[:, None]
    return torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, -torch.inf)


def add_prompt_bias(bias: Tensor, attention_bias: Tensor | None, query_parts: Tensor) -> Tensor:
    """Adds one layer's `attention_bias` [batch or 1, heads, prompt tokens] to the first columns of `bias`.

    Only the queries of the input and the target get it: the prompt's tokens see each other in full.
    """
    if attention_bias is None:
        return bias
    columns = torch.nn.functional.pad(attention_bias, (0, bias.shape[-1] - attention_bias.shape[-1]))[:, :, None]
    return torch.addcmul(bias, columns.to(bias.dtype), (query_parts != PROMPT)[:, None, :, None].to(bias.dtype))
