"""T5 and Flan-T5. The prompt and the input go through the encoder, and the decoder attends to both.

A prompt's layers are the encoder's, and then the decoder's cross-attentions. Its attention bias and depth cover all.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from qtuning.models.attention import hooks
from qtuning.models.attention.spans import Block, Context, Front, Span, Tree, stack_attention_bias, stack_blocks
from qtuning.models.attention.stack import SpanPlan, Stack, deepen
from qtuning.prompts.prompt import Prompt


class T5:
    def __init__(self, model: Any, attention: str) -> None:
        self.model = model
        encoder, decoder = model.encoder.block, model.decoder.block
        hooks.install(encoder)
        hooks.install([attending for block in decoder for attending in block.layer[:2]])
        self.crossings = [block.layer[1].EncDecAttention for block in decoder]
        self.encoder_layers = len(encoder)
        self.layers = len(encoder) + len(decoder)
        self.start = getattr(model.config, "decoder_start_token_id", None) or model.config.pad_token_id
        self.output_scale = model.config.d_model**-0.5 if model.config.scale_decoder_outputs else 1.0
        self.encoder = Stack(self._encode, model.shared, attention, _relative_bias(encoder[0]))
        self.decoder = Stack(self._decode, model.shared, "causal", _relative_bias(decoder[0]))

    def front(self, prompt: Prompt) -> Front:
        states, plan = self.encoder.run([Span(0, prompt)], Context())
        depth = None if prompt.depth is None else prompt.depth[self.encoder_layers :]
        return Front(prompt, plan.block(), self._source(states, plan, depth))

    def read(
        self, fronts: Sequence[Front], inputs: Sequence[Sequence[int]], targets: Sequence[Tree]
    ) -> tuple[Tensor, Context, list[int]]:
        attention_bias = stack_attention_bias(fronts)
        spans = [front.span(ids, Tree.chain()) for front, ids in zip(fronts, inputs, strict=True)]
        encoded = self.encoder.run(
            spans, Context(stack_blocks([front.own for front in fronts]), attention_bias=attention_bias)
        )
        context = Context(
            sources=[*stack_blocks([front.source for front in fronts]), self._source(*encoded)],
            attention_bias=None if attention_bias is None else attention_bias[self.encoder_layers :],
        )
        states, plan = self.decoder.run([Span(0, None, [self.start], tree) for tree in targets], context)
        return states, replace(context, past=[plan.block()]), [1] * len(targets)

    def _source(self, states: Tensor, plan: SpanPlan, depth: Tensor | None = None) -> Block:
        """The keys and values that each cross-attention makes of the encoder's last states."""
        keys, values = [], []
        for layer, attention in enumerate(self.crossings):
            read = states if depth is None else deepen(states, depth[layer])
            keys.append(plan.by_row(attention.k(read).unflatten(1, (attention.n_heads, -1))))
            values.append(plan.by_row(attention.v(read).unflatten(1, (attention.n_heads, -1))))
        return Block(keys, values, plan.parts, plan.positions)

    def _encode(self, embeddings: Tensor, _positions: Tensor, plan: SpanPlan) -> Tensor:
        return self.model.encoder(inputs_embeds=embeddings, use_cache=False, plan=plan)[0]

    def _decode(self, embeddings: Tensor, _positions: Tensor, plan: SpanPlan) -> Tensor:
        # The stock layers skip cross-attention unless they get states to attend to. The plan has the real ones.
        unread = embeddings[:1].detach()
        output = self.model.decoder(inputs_embeds=embeddings, encoder_hidden_states=unread, use_cache=False, plan=plan)
        return output[0] * self.output_scale


def _relative_bias(first_block: Any) -> Callable[[Tensor], Tensor]:
    """The stock bias as a table by distance. From `far` on, all distances share one bucket."""
    attention = first_block.layer[0].SelfAttention
    far = attention.relative_attention_max_distance
    table = attention.compute_bias(1, 2 * far + 1, past_seen_tokens=far)[0, :, 0].float()
    return lambda distances: table[:, distances.clamp(-far, far) + far].transpose(0, 1)
