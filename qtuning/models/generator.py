"""A backbone that writes: T5 or a decoder-only model. It scores labels, and decodes greedily."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import linear
from transformers import PreTrainedModel

from qtuning.models.attention.spans import Context, Front, Span, Tree
from qtuning.models.attention.stack import Stack
from qtuning.models.device import in_parts
from qtuning.models.tokens.frames import Row, load_framing
from qtuning.models.tokens.limits import length_sorted_batches
from qtuning.prompts.prompt import Prompt
from qtuning.records import Answer, ModelPin


class Network(Protocol):
    """How one family puts a prompt, inputs and targets through its layers."""

    layers: int
    decoder: Stack

    def front(self, prompt: Prompt) -> Front:
        """Runs a prompt that does not see the input."""

    def read(
        self, fronts: Sequence[Front], inputs: Sequence[Sequence[int]], targets: Sequence[Tree]
    ) -> tuple[Tensor, Context, list[int]]:
        """Returns three things. The states that predict a token: for each row, the one before its targets and one
        for each target. What `decoder` goes on from. The position of each row's first target.
        """


class Asker(Protocol):
    """What a pass needs of a readout: the targets to score, and how many tokens to write."""

    tree: Tree
    max_output: int

    def question(self, row: Any, prompt_rows: int) -> list[int]: ...

    def answer(self, states: Tensor, output: Sequence[int]) -> Answer:
        """From the states [1 + targets, width] of one row's tree, and the tokens that were written."""


class Generator:
    def __init__(self, pin: ModelPin, model: PreTrainedModel, network: Network, attention: str) -> None:
        """`model` is frozen, on its device, and loaded with `hooks.ATTENTION`."""
        self.pin = pin
        self.model = model
        self.network = network
        self.attention = attention
        self.device = model.device
        self.framing = load_framing(pin)
        self.embeddings = network.decoder.embeddings.weight
        self.output_weight: Tensor = model.get_output_embeddings().weight
        self.width = self.embeddings.shape[1]
        self.layers = network.layers
        self.heads = model.config.num_attention_heads

    @torch.no_grad()
    def prepare(self, prompt: Prompt) -> Front:
        return self.front(prompt)

    def front(self, prompt: Prompt) -> Front:
        """A joint prompt's keys and values depend on the input, so it stays as it is."""
        return Front(prompt) if self.attention == "joint" or not len(prompt) else self.network.front(prompt)

    def states(self, front: Front, inputs: Sequence[Sequence[int]], targets: Sequence[Tree]) -> Tensor:
        """[rows + targets, width]: for each row, the state before its targets and the state after each."""
        return self.network.read([front] * len(inputs), inputs, targets)[0]

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, self.output_weight).float()

    def batches(self, fronts: Sequence[Front], sizes: Sequence[int]) -> list[list[int]]:
        """Only a prompt that has not been run adds to the work of a row."""
        rows = (len(front.prompt) if front.own is None else 0 for front in fronts)
        return length_sorted_batches([size + more for size, more in zip(sizes, rows, strict=True)])

    @torch.no_grad()
    def answer(self, rows: Sequence[tuple[Asker, Front, Row]]) -> list[Answer]:
        inputs = [readout.question(row, len(front.prompt)) for readout, front, row in rows]
        sizes = [len(ids) + len(readout.tree.ids) for ids, (readout, _, _) in zip(inputs, rows, strict=True)]
        answers: dict[int, Answer] = {}

        def run(batch: Sequence[int]) -> list[Answer]:
            return self._answer_batch(
                [rows[n][0] for n in batch], [rows[n][1] for n in batch], [inputs[n] for n in batch]
            )

        for batch, answered in in_parts(run, self.batches([front for _, front, _ in rows], sizes)):
            answers.update(zip(batch, answered, strict=True))
        return [answers[row] for row in range(len(rows))]

    def _answer_batch(
        self, readouts: Sequence[Asker], fronts: Sequence[Front], inputs: Sequence[Sequence[int]]
    ) -> list[Answer]:
        """One pass scores all labels and starts all outputs."""
        packed, context, positions = self.network.read(fronts, inputs, [readout.tree for readout in readouts])
        states = packed.split([1 + len(readout.tree.ids) for readout in readouts])
        limits = [readout.max_output for readout in readouts]
        outputs = self._decode(torch.stack([own[0] for own in states]), context, positions, limits)
        return [readout.answer(own, output) for readout, own, output in zip(readouts, states, outputs, strict=True)]

    def _decode(self, states: Tensor, context: Context, positions: list[int], limits: list[int]) -> list[list[int]]:
        """Greedy, from each row's state before its first target. A row that has ended brings no more tokens."""
        outputs: list[list[int]] = [[] for _ in limits]
        live = [row for row, limit in enumerate(limits) if limit]
        states, read = states[live], context.past
        written = None
        while live:
            spans = [Span(0)] * len(limits)
            for row, token in zip(live, self.logits(states).argmax(dim=-1).tolist(), strict=True):
                if token not in self.framing.ends:
                    outputs[row].append(token)
                    if len(outputs[row]) < limits[row]:
                        spans[row] = Span(positions[row] + len(outputs[row]) - 1, targets=Tree.chain([token]))
            if live := [row for row in live if spans[row].size]:
                states, plan = self.network.decoder.run(spans, context)
                written = plan.block() if written is None else written.followed_by(plan.block())
                context = replace(context, past=[*read, written])
        return outputs
