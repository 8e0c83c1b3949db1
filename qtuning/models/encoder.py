"""BERT-like encoders.

Every prompt token takes the first position, and a text keeps the positions that it has with no prompt. So a very
negative attention bias gives back the bare model, and a queue of any length leaves the text all of its positions.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from qtuning.models.attention import hooks
from qtuning.models.attention.packed import BarePlan, Distances, Grid, JointPlan, PromptPlan, SharedPlan, TextByTextPlan
from qtuning.models.backbone import Prepared
from qtuning.models.batching import StateReader, answer_rows, batches_with_copies
from qtuning.models.device import in_parts
from qtuning.models.families import DIFFERENCE_WEIGHT
from qtuning.models.frozen_linear import use_onednn
from qtuning.models.shared_layers import SharedStates, current_cache, is_late, shared_layers
from qtuning.models.tokens.limits import first_position
from qtuning.models.tokens.text import Text
from qtuning.prompts.prompt import Prompt
from qtuning.records import Answer, ModelPin

_POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.amax(dim=0),
    "lasttoken": lambda tokens: tokens[-1],
}


class Encoder:
    def __init__(self, pin: ModelPin, model: Any, attention: str, pooling: str) -> None:
        """`model` is a transformers encoder: frozen, on its device, and loaded with `hooks.ATTENTION`."""
        self.pin = pin
        self.model = model
        self.attention = attention
        self.pooling = pooling
        self.device = model.device
        self.embeddings = model.get_input_embeddings().weight
        self.width = model.config.hidden_size
        self.layers = model.config.num_hidden_layers
        self.shared = shared_layers(self.layers) if attention == "isolated" else 0
        self.heads = model.config.num_attention_heads
        self.first_position = first_position(model.config.to_dict())
        self.has_types = getattr(model.config, "type_vocab_size", 0) > 1
        self.blocks: Sequence[Any] = self.stack()
        hooks.install(self.blocks)
        use_onednn(model)
        if hasattr(model, "pooler"):
            model.pooler = None

    def stack(self) -> Sequence[nn.Module]:
        return (self.model.transformer if self.model.config.model_type == "distilbert" else self.model.encoder).layer

    def distances(self, longest: int) -> Distances:
        return [None] * self.layers

    def first_states(self, embedded: Tensor, positions: Tensor, types: Tensor) -> Tensor:
        """The first layer's input [1, n, width], from token embeddings of that shape."""
        more = {"token_type_ids": types} if self.has_types else {}
        return self.model.embeddings(input_ids=None, inputs_embeds=embedded, position_ids=positions, **more)

    def run_layers(
        self, plan: hooks.Plan, layers: range, states: Tensor, positions: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The next layer's input, and each of these layers' outputs. All are [1, n, width], as `states` is."""
        outputs = []
        for layer in layers:
            outputs.append(states := self.blocks[layer](states, plan=plan))
        return states, outputs

    @torch.no_grad()
    def prepare(self, prompt: Prompt) -> Prepared:
        """An isolated prompt's keys and values. A joint prompt's depend on the text, so it stays as it is."""
        if self.attention == "joint" or not len(prompt):
            return prompt
        plan = PromptPlan(prompt)
        self._prompt_states(plan, prompt.tokens, self.layers)
        return plan.cached()

    @torch.no_grad()
    def answer(self, rows: Sequence[tuple[StateReader, Prepared, Text]]) -> list[Answer]:
        return answer_rows(self.read_all, rows)

    def read_all(
        self, prompts: Sequence[Prepared], texts: Sequence[Text]
    ) -> Iterator[tuple[Sequence[int], list[Tensor]]]:
        """`read` for any number of texts: each batch's indices and states. Only joint prompts add to a row's work."""
        joint = self.attention == "joint"
        lengths = [len(text.ids) + (len(prompt) if joint else 0) for prompt, text in zip(prompts, texts, strict=True)]
        return in_parts(
            lambda batch: self.read([prompts[index] for index in batch], [texts[index] for index in batch]),
            batches_with_copies(texts, lengths),
        )

    def read(self, prompts: Sequence[Prepared], texts: Sequence[Text]) -> list[Tensor]:
        """Each text's pooled states [layers, width] from one pass: each layer's mean over its tokens, at length 1.

        The last layer is pooled as the model was trained to be, if that is not by the mean. A pair's states are twice
        as wide: the second half is how its two texts differ. A text with `spans` gets the plain mean of each,
        [spans, layers, width]. `prompts` has one for each text: all prepared, or all the same `Prompt`.
        """
        seen = [text.cropped() for text in texts]
        if self.shared and all(not len(prompt) or is_late(prompt.attention_bias) for prompt in set(prompts)):
            shared = self._shared_states(texts)
            pairs = zip(shared, texts, strict=True)
            states = torch.cat([own.tokens[text.kept()] if text.window else own.tokens for own, text in pairs])
            outputs = self._behind_prompts(prompts, seen, states, self.shared)
            means = [
                torch.cat([low.means, high], dim=1) for low, high in zip(shared, _means(outputs, seen), strict=True)
            ]
        else:
            outputs = self._behind_prompts(prompts, seen, self._embed(seen), 0)
            means = _means(outputs, seen)
        last = outputs[-1].split([len(text.ids) for text in seen])
        return [own if text.spans else self._pool(own, end) for text, own, end in zip(seen, means, last, strict=True)]

    def pooled(self, prompts: Sequence[Prepared], texts: Sequence[Text]) -> Tensor:
        """[texts, layers, width]: `read` for texts of one sort, which have no `spans`."""
        return torch.stack(self.read(prompts, texts))

    def _pool(self, means: Tensor, last_layer: Tensor) -> Tensor:
        whole, *halves = normalize(means, dim=-1)
        if self.pooling != "mean":
            whole = torch.cat([whole[:-1], normalize(_POOLINGS[self.pooling](last_layer), dim=0)[None]])
        return torch.cat([whole, DIFFERENCE_WEIGHT * (halves[0] - halves[1]).abs()], dim=1) if halves else whole

    def _shared_states(self, texts: Sequence[Text]) -> list[SharedStates]:
        """Runs the shared layers on those of the distinct texts that are not cached."""
        cache, keys = current_cache(), [(self, text.key) for text in texts]
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in cache.states}
        fresh = dict(zip(missing, self._run_shared([*missing.values()]), strict=True)) if missing else {}
        for key, states in fresh.items():
            cache.offer(key, states)
        return [fresh.get(key) or cache.states[key] for key in keys]

    @torch.no_grad()
    def _run_shared(self, texts: Sequence[Text]) -> list[SharedStates]:
        lengths = [len(text.ids) for text in texts]
        plan = BarePlan(Grid(lengths, self.device), self.distances(max(lengths)))
        with torch.autocast(self.device.type, enabled=False):
            states, outputs = self.run_layers(
                plan, range(self.shared), self._embed(texts)[None], self._positions(texts)
            )
        pairs = zip(states[0].split(lengths), _means(torch.cat(outputs), texts), strict=True)
        return [SharedStates(tokens.clone(), means) for tokens, means in pairs]

    def _behind_prompts(self, prompts: Sequence[Prepared], texts: Sequence[Text], states: Tensor, first: int) -> Tensor:
        """The outputs [layers, tokens, width] of the layers from `first` on, given its input [tokens, width]."""
        lengths, prompt = [len(text.ids) for text in texts], prompts[0]
        grid, distances, rows = Grid(lengths, self.device), self.distances(max(lengths)), states[:0]
        plan: hooks.Plan
        if not any(map(len, prompts)):
            plan = BarePlan(grid, distances)
        elif self.attention == "joint":
            plan = JointPlan(prompts, grid, distances)
            rows = self._prompt_states(plan, torch.cat([own.tokens for own in prompts]), 0)
        elif isinstance(prompt, Prompt):
            plan, rows = (
                SharedPlan(prompt, grid, distances),
                self._prompt_states(PromptPlan(prompt), prompt.tokens, first),
            )
        elif all(own is prompt for own in prompts) and max(lengths) < len(prompt):
            plan = SharedPlan(prompt, grid, distances)
        else:  # SDPA's fused kernel wins once the scores within a text outnumber those on the prompt.
            plan = TextByTextPlan(prompts, lengths, distances)
        states, positions = torch.cat([rows.to(states.dtype), states])[None], self._positions(texts, len(rows))
        _, outputs = self.run_layers(plan, range(first, self.layers), states, positions)
        return torch.cat(outputs)[:, len(rows) :].float()

    def _prompt_states(self, plan: hooks.Plan, tokens: Tensor, layers: int) -> Tensor:
        """Prompt tokens [n, width] on their own, after this many layers."""
        positions = self._positions([], len(tokens))
        states = self.first_states(tokens[None].to(self.embeddings.dtype), positions, torch.zeros_like(positions))
        return self.run_layers(plan, range(layers), states, positions)[0][0]

    def _embed(self, texts: Sequence[Text]) -> Tensor:
        """The first layer's input [tokens, width], text after text."""
        ids, types = torch.tensor(
            [[token for text in texts for token in text.ids], [segment for text in texts for segment in text.types]],
            device=self.device,
        )
        return self.first_states(self.model.get_input_embeddings()(ids)[None], self._positions(texts), types[None])[0]

    def _positions(self, texts: Sequence[Text], prompt_tokens: int = 0) -> Tensor:
        places = [0] * prompt_tokens + [place for text in texts for place in range(len(text.ids))]
        return torch.tensor([places], device=self.device) + self.first_position


def _means(outputs: Tensor, texts: Sequence[Text]) -> list[Tensor]:
    """From [layers, tokens, width] to each text's [pooled spans, layers, width]."""
    return [
        torch.stack([own[:, start:end].mean(dim=1) for start, end in text.pooled_spans()])
        for text, own in zip(texts, outputs.split([len(text.ids) for text in texts], dim=1), strict=True)
    ]
