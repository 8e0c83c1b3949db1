"""Decoder-only models: GPT-2 and the LLaMA family. Prompt, input and target take consecutive positions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from qtuning.models.attention import hooks
from qtuning.models.attention.spans import Context, Front, Span, Tree, stack_attention_bias, stack_blocks
from qtuning.models.attention.stack import SpanPlan, Stack
from qtuning.prompts.prompt import Prompt


class DecoderOnly:
    def __init__(self, model: Any, attention: str) -> None:
        self.body = model.base_model
        layers = self.body.h if model.config.model_type == "gpt2" else self.body.layers
        hooks.install(layers)
        self.layers = len(layers)
        self.decoder = Stack(self._forward, model.get_input_embeddings(), attention)

    def front(self, prompt: Prompt) -> Front:
        return Front(prompt, self.decoder.run([Span(0, prompt)], Context())[1].block())

    def read(
        self, fronts: Sequence[Front], inputs: Sequence[Sequence[int]], targets: Sequence[Tree]
    ) -> tuple[Tensor, Context, list[int]]:
        spans = [front.span(ids, tree) for front, ids, tree in zip(fronts, inputs, targets, strict=True)]
        context = Context(stack_blocks([front.own for front in fronts]), attention_bias=stack_attention_bias(fronts))
        states, plan = self.decoder.run(spans, context)
        # The last input token is the one that predicts the first target.
        asked = [place >= span.size - len(span.targets.ids) - 1 for span in spans for place in range(span.size)]
        places = torch.tensor(asked).nonzero().flatten().to(states.device)
        context = replace(context, past=[*context.past, plan.block()])
        return states.index_select(0, places), context, [span.first_target for span in spans]

    def _forward(self, embeddings: Tensor, positions: Tensor, plan: SpanPlan) -> Tensor:
        return self.body(inputs_embeds=embeddings, position_ids=positions, use_cache=False, plan=plan)[0]
