"""BERT-like encoders.

Every prompt token takes the first position, and a text keeps the positions that it has with no prompt. So a very
negative attention bias gives back the bare model, and a queue of any length leaves the text all of its positions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from qtuning.models.attention import hooks
from qtuning.models.attention.packed import Distances, Grid, JointPlan, PromptPlan, SharedPlan, TextByTextPlan
from qtuning.models.backbone import Prepared
from qtuning.models.device import in_parts
from qtuning.models.families import DIFFERENCE_WEIGHT
from qtuning.models.tokens.limits import first_position, length_sorted_batches
from qtuning.prompts.prompt import Prompt
from qtuning.records import Answer, ModelPin

_POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.amax(dim=0),
    "lasttoken": lambda tokens: tokens[-1],
}


class Text(NamedTuple):
    ids: list[int]
    types: list[int]
    label: Any
    """The index of its label, or a list of indices."""
    second: int = 0
    """Where the second text of a pair begins. 0 for a single text."""
    first: int = 1
    """Where its own tokens begin, behind the special tokens and the text prefix."""


class StateReader(Protocol):
    def answers(self, states: Tensor) -> list[Answer]:
        """From pooled states [texts, layers, width]."""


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
        self.heads = model.config.num_attention_heads
        self.first_position = first_position(model.config.to_dict())
        self.has_types = getattr(model.config, "type_vocab_size", 0) > 1
        self.blocks: Sequence[Any] = self.stack()
        hooks.install(self.blocks)
        if hasattr(model, "pooler"):
            model.pooler = None

    def stack(self) -> Sequence[nn.Module]:
        return (self.model.transformer if self.model.config.model_type == "distilbert" else self.model.encoder).layer

    def distances(self, longest: int) -> Distances:
        return [None] * self.layers

    def layer_outputs(self, plan: hooks.Plan, embedded: Tensor, positions: Tensor, types: Tensor) -> Sequence[Tensor]:
        """Each [1, n, width], from `embedded` [1, n, width]."""
        more = {"token_type_ids": types} if self.has_types else {}
        output = self.model(
            inputs_embeds=embedded, position_ids=positions, output_hidden_states=True, plan=plan, **more
        )
        return output.hidden_states[1:]

    @torch.no_grad()
    def prepare(self, prompt: Prompt) -> Prepared:
        """An isolated prompt's keys and values. A joint prompt's depend on the text, so it stays as it is."""
        if self.attention == "joint" or not len(prompt):
            return prompt
        plan = PromptPlan(prompt)
        self._run(plan, prompt.tokens, [])
        return plan.cached()

    @torch.no_grad()
    def answer(self, rows: Sequence[tuple[StateReader, Prepared, Text]]) -> list[Answer]:
        answers: dict[int, Answer] = {}
        batches = self.batches([prepared for _, prepared, _ in rows], [text for _, _, text in rows])
        for batch, states in in_parts(
            lambda own: self.pooled([rows[n][1] for n in own], [rows[n][2] for n in own]), batches
        ):
            by_head: dict[StateReader, list[int]] = {}
            for place, row in enumerate(batch):
                by_head.setdefault(rows[row][0], []).append(place)
            for head, places in by_head.items():
                answers.update(zip((batch[place] for place in places), head.answers(states[places]), strict=True))
        return [answers[row] for row in range(len(rows))]

    def batches(self, prompts: Sequence[Prepared], texts: Sequence[Text]) -> list[list[int]]:
        """Only joint prompts add to the work of a row."""
        joint = self.attention == "joint"
        return length_sorted_batches(
            [len(t.ids) + (len(p) if joint else 0) for p, t in zip(prompts, texts, strict=True)]
        )

    def pooled(self, prompts: Sequence[Prepared], texts: Sequence[Text]) -> Tensor:
        """[texts, layers, width]: each layer's mean over the text's own tokens, at length 1.

        The last layer is pooled as the model was trained to be, if that is not by the mean.
        With a pair among them it is twice as wide: the second half is how a pair's two texts differ.
        `prompts` has one for each text: all prepared, or all the same `Prompt`.
        """
        lengths = [len(text.ids) for text in texts]
        grid, distances = Grid(lengths, self.device), self.distances(max(lengths))
        plan: hooks.Plan
        if self.attention == "joint":
            plan, rows = JointPlan(prompts, grid, distances), torch.cat([prompt.tokens for prompt in prompts])
        elif isinstance(prompts[0], Prompt):
            plan, rows = SharedPlan(prompts[0], grid, distances), prompts[0].tokens
        else:
            # SDPA's fused kernel wins once the scores within a text outnumber those on the prompt.
            shared = all(prompt is prompts[0] for prompt in prompts) and max(lengths) < len(prompts[0])
            plan = SharedPlan(prompts[0], grid, distances) if shared else TextByTextPlan(prompts, lengths, distances)
            rows = torch.empty(0, self.width, device=self.device)
        states = torch.cat([*self._run(plan, rows, texts)])[:, len(rows) :].float()
        longest = grid.real.shape[1]
        own = grid.places // longest == torch.arange(len(texts), device=self.device)[:, None]

        def mean(tokens: Tensor) -> Tensor:
            with torch.autocast(self.device.type, enabled=False):
                return normalize(tokens.float() @ states, dim=-1).transpose(0, 1)

        whole = mean(own)
        if self.pooling != "mean":
            last = torch.stack([_POOLINGS[self.pooling](tokens) for tokens in states[-1].split(lengths)])
            whole = torch.cat([whole[:, :-1], normalize(last, dim=-1)[:, None]], dim=1)
        if not any(text.second for text in texts):
            return whole
        first = grid.places % longest < torch.tensor([text.second for text in texts], device=self.device)[:, None]
        return torch.cat([whole, DIFFERENCE_WEIGHT * (mean(own & first) - mean(own & ~first)).abs()], dim=-1)

    def _run(self, plan: hooks.Plan, rows: Tensor, texts: Sequence[Text]) -> Sequence[Tensor]:
        """Each layer's output, [1, rows + tokens, width]."""
        front = [0] * len(rows)
        ids, types, positions = torch.tensor(
            [
                front + [token for text in texts for token in text.ids],
                front + [segment for text in texts for segment in text.types],
                front + [position for text in texts for position in range(len(text.ids))],
            ],
            device=self.device,
        )
        tokens = self.model.get_input_embeddings()(ids[len(rows) :])
        embedded = torch.cat([rows.to(tokens.dtype), tokens])
        return self.layer_outputs(plan, embedded[None], positions[None] + self.first_position, types[None])
