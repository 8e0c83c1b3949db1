"""The reference for the generative families: the stock model on one unpadded sequence, with a mask written by hand."""

import functools

import torch
import transformers

from qtuning.models.families import FAMILIES
from qtuning.prompts.prompt import Prompt


def random_prompt(backbone, rows):
    shapes = [(rows, backbone.width), (backbone.layers, backbone.heads, rows), (backbone.layers, rows, backbone.width)]
    parts = [torch.randn(shape).mul(size).requires_grad_() for shape, size in zip(shapes, (0.3, 1, 0.3), strict=True)]
    if (backbone.attention, backbone.pin.family) == ("joint", "decoder"):
        return Prompt(*parts, torch.randn(backbone.layers, backbone.heads, requires_grad=True))
    return Prompt(*parts[: 2 if backbone.attention == "joint" else 3])


@functools.cache
def stock_model(pin):
    return (
        getattr(transformers, FAMILIES[pin.family].auto_class)
        .from_pretrained(pin.id, attn_implementation="eager")
        .eval()
        .requires_grad_(False)
    )


def stock_logits(backbone, prompt, inputs, targets):
    """[1 + targets, vocabulary]. The stock model counts the positions itself, and has no cache."""
    model, rows, prefix = stock_model(backbone.pin), len(prompt), len(prompt) + len(inputs)
    t5 = backbone.pin.family == "encoder-decoder"
    ids = torch.tensor([*inputs, *([] if t5 else targets)])
    embeddings = torch.cat([prompt.tokens, model.get_input_embeddings()(ids)])[None]
    seen = torch.ones(len(embeddings[0]), len(embeddings[0]), dtype=torch.bool).tril()
    if backbone.attention != "causal":
        seen[rows:, :prefix] = True
        seen[:rows, : prefix if backbone.attention == "joint" else rows] = True

    def deepened(states, layer):
        if prompt.depth is None:
            return states
        size = states[:, :rows].square().mean(dim=-1, keepdim=True).sqrt()
        return torch.cat([states[:, :rows] + prompt.depth[layer] * size, states[:, rows:]], dim=1)

    def gated(mask, layer, first_query):
        mask = mask.repeat(1, backbone.heads, 1, 1)
        if prompt.attention_bias is not None:
            mask[0, :, first_query:, :rows] += prompt.attention_bias[layer][:, None]
        if prompt.ahead is not None:
            mask = mask + prompt.ahead[layer][:, None, None] * torch.ones(mask.shape[2:]).triu(1)
        return mask

    def before_layer(layer, _module, args, kwargs):
        args, mask = [deepened(args[0], layer), *args[1:]], gated(torch.where(seen, 0.0, -torch.inf), layer, rows)
        if "attention_mask" in kwargs:
            return tuple(args), kwargs | {"attention_mask": mask}
        args[1 if t5 else 2] = mask
        return tuple(args), kwargs

    def before_cross_attention(layer, _module, args, kwargs):
        mask = gated(torch.zeros(1 + len(targets), prefix), layer, 0)
        return args, kwargs | {"key_value_states": deepened(kwargs["key_value_states"], layer), "attention_mask": mask}

    if t5:
        changes = [(block, before_layer) for block in model.encoder.block]
        changes += [(block.layer[1], before_cross_attention) for block in model.decoder.block]
    else:
        changes = [(layer, before_layer) for layer in getattr(model.base_model, "h", None) or model.base_model.layers]
    handles = [
        module.register_forward_pre_hook(functools.partial(change, layer), with_kwargs=True)
        for layer, (module, change) in enumerate(changes)
    ]
    decoder = {"decoder_input_ids": torch.tensor([[0, *targets]])} if t5 else {}
    try:
        return model(inputs_embeds=embeddings, use_cache=False, **decoder).logits[0, -1 - len(targets) :]
    finally:
        for handle in handles:
            handle.remove()
