"""Classification on a generative model: the probability that it writes each whole label.

The labels' tokens form a tree. A label's probability is the product, over all of its tokens and its end, of that
token's softmax share among the tokens with which some label goes on there. So the probabilities add up to 1, a
label that begins another is told from it by its end, and one pass over the tree's forks scores every label.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from qtuning.errors import ModelError
from qtuning.learning.device import in_parts
from qtuning.learning.metrics import label_answer
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Readout
from qtuning.models.attention.spans import Front, Tree
from qtuning.models.generator import Generator
from qtuning.models.tokens.frames import Framing, Row
from qtuning.readouts.readout import score_labelled
from qtuning.readouts.topics import Topics, fit_topics
from qtuning.records import Answer, Scores
from qtuning.settings.method import MethodSettings
from qtuning.settings.recipes import Recipe, TopicRules


class Labeller(Readout):
    max_output = 0
    rules: TopicRules | None
    keep: float
    """Only one that is made for training has these two."""

    def __init__(
        self,
        generator: Generator,
        *,
        labels: Sequence[str],
        spellings: Sequence[Sequence[int]],
        max_tokens: int,
        **tensors: Tensor,
    ) -> None:
        """`spellings` has each label's tokens. None is the start of another. `tensors` are those of its `Topics`."""
        self.topics = Topics.from_tensors(tensors, generator.device)
        self.generator = generator
        self.labels = tuple(labels)
        self.spellings = [tuple(spelling) for spelling in spellings]
        self.max_tokens = max_tokens

        following: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for spelling in self.spellings:
            for start in _starts(spelling[:-1]):
                following[start].add(spelling[len(start)])
        # Past its last fork a label has no rival, so those tokens have a share of 1 and need not be run.
        nodes = sorted(
            {start for fork, tokens in following.items() if len(tokens) > 1 for start in _starts(fork)} | {()}
        )
        below = Counter(start for node in nodes for start in _starts(node))
        self.tree = Tree(
            [node[-1] for node in nodes[1:]], [len(node) - 1 for node in nodes[1:]], [below[n] - 1 for n in nodes[1:]]
        )

        edges = [(node, token) for node in nodes for token in sorted(following[node])]
        tokens = sorted({token for _, token in edges})
        node_numbers, token_numbers, edge_numbers = ({v: n for n, v in enumerate(of)} for of in (nodes, tokens, edges))
        barred = torch.ones(len(nodes), len(tokens), dtype=torch.bool)
        barred[[node_numbers[node] for node, _ in edges], [token_numbers[token] for _, token in edges]] = False
        paths = torch.zeros(len(edges), len(labels))
        self.ways: dict[Sequence[int], list[tuple[int, int]]] = {}
        """By spelling: the number of each node on its way, and of the token that it takes there."""
        for label, spelling in enumerate(self.spellings):
            taken = [(start, spelling[len(start)]) for start in _starts(spelling[:-1]) if start in node_numbers]
            self.ways[spelling] = [(node_numbers[node], token_numbers[token]) for node, token in taken]
            paths[[edge_numbers[edge] for edge in taken], label] = 1
        self.barred, self.paths = barred.to(generator.device), paths.to(generator.device)
        self.edges = (~self.barred).flatten().nonzero().flatten()
        self.weight = generator.output_weight[tokens].float()
        self.height = max(map(len, nodes))

    @classmethod
    def for_task(cls, generator: Generator, train: pa.Table, settings: MethodSettings, recipe: Recipe) -> Self:
        labels = sorted(train["label"].unique().to_pylist())
        spellings = spell_labels(generator.framing, labels, generator.framing.output_limit(settings))
        labeller = cls(generator, labels=labels, spellings=spellings, max_tokens=settings.train.max_tokens)
        labeller.rules, labeller.keep = recipe.written_topics, settings.unsure.keep
        return labeller

    def encode(self, table: pa.Table) -> list[Row]:
        rows = self.generator.framing.rows(table, self.max_tokens)
        if "label" not in table.column_names:
            return rows
        spellings = dict(zip(self.labels, self.spellings, strict=True))
        labels = table["label"].to_pylist()
        return [row._replace(truth=spellings.get(label, ())) for row, label in zip(rows, labels, strict=True)]

    def tokens(self, example: Row) -> int:
        return len(self.question(example, 0))

    def question(self, row: Row, prompt_rows: int) -> list[int]:
        framing = self.generator.framing
        return framing.frame(row, framing.input_room(self.max_tokens, prompt_rows, self.height))

    def finish(self, prompt: Prompt, examples: Sequence[Row], validation: Sequence[Row]) -> None:
        """A text's topic is read from the state with which the model starts to write its label."""
        if self.rules is None:
            return
        numbers = {spelling: number for number, spelling in enumerate(self.spellings)}
        rows = examples[: max(self.rules.judged_rows, len(self.labels))]
        states = self._first_states(prompt, [*rows, *validation])
        groups = [[numbers[tuple(row.truth)]] for row in rows]
        topics = fit_topics(states[: len(rows)], groups, states[len(rows) :], 1, self.keep, self.rules)
        self.topics = Topics.from_tensors(topics.tensors(), self.generator.device)

    def loss(self, prompt: Prompt, examples: Sequence[Row], *, training: bool) -> Tensor:
        logits, truth, _ = self.choices(prompt, examples)
        return cross_entropy(logits, truth, reduction="sum")

    def choices(self, prompt: Prompt, examples: Sequence[Row]) -> tuple[Tensor, Tensor, list[int]]:
        """Only the true label's way through the tree is run, so the cost does not grow with the labels."""
        ways = [self.ways[row.truth] for row in examples]
        targets = [Tree.chain(row.truth[: len(way) - 1]) for row, way in zip(examples, ways, strict=True)]
        nodes, tokens = torch.tensor([fork for way in ways for fork in way], device=self.weight.device).T
        return self._logits(self._states(prompt, examples, targets), self.barred[nodes]), tokens, list(map(len, ways))

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Row]) -> list[Tensor]:
        states = self._states(prompt, examples, [self.tree] * len(examples))
        return list(self._by_label(states.unflatten(0, (len(examples), -1)))[:, None])

    def answer(self, states: Tensor, output: Sequence[int]) -> Answer:
        unsure = self.topics.unsure(states[:1].float())[0] if self.topics else None
        return label_answer(self.labels, self._by_label(states).softmax(dim=-1).tolist(), unsure)

    def score(self, prepared: Front, table: pa.Table) -> Scores:
        return score_labelled(self.generator, self, prepared, table)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        values = {"labels": self.labels, "spellings": self.spellings, "max_tokens": self.max_tokens}
        return {"kind": "classification", **values}, self.topics.tensors() if self.topics else {}

    @torch.no_grad()
    def _first_states(self, prompt: Prompt, examples: Sequence[Row]) -> Tensor:
        front, inputs = self.generator.front(prompt), [self.question(row, len(prompt)) for row in examples]
        states = torch.empty(len(inputs), self.generator.width)

        def run(batch: Sequence[int]) -> Tensor:
            return self.generator.states(front, [inputs[row] for row in batch], [Tree.chain()] * len(batch))

        for batch, found in in_parts(run, self.generator.batches([front] * len(inputs), list(map(len, inputs)))):
            states[[*batch]] = found.float().cpu()
        return states

    def _states(self, prompt: Prompt, examples: Sequence[Row], targets: Sequence[Tree]) -> Tensor:
        inputs = [self.question(row, len(prompt)) for row in examples]
        return self.generator.states(self.generator.front(prompt), inputs, targets)

    def _logits(self, states: Tensor, barred: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return linear(states.float(), self.weight).masked_fill(barred, -torch.inf)

    def _by_label(self, states: Tensor) -> Tensor:
        """Log-probabilities [..., labels] from states [..., nodes, width]."""
        shares = self._logits(states, self.barred).log_softmax(dim=-1).flatten(-2).index_select(-1, self.edges)
        with torch.autocast(states.device.type, enabled=False):
            return shares @ self.paths


def spell_labels(framing: Framing, labels: Sequence[str], limit: int) -> list[list[int]]:
    """Each label's tokens and the end token. Labels that the tokenizer cannot tell apart get their numbers added."""
    words = [ids[: limit // 2] for ids in framing.answers([label.replace("_", " ") for label in labels], limit)]
    numbers = framing.words([f" {number}" for number in range(len(labels))], limit)
    while clashing := _repeated(words):
        if _repeated(numbers):
            raise ModelError(f"{framing.model}: its tokenizer cannot tell some labels apart, nor digits. Rename them.")
        words = [ids + number if tuple(ids) in clashing else ids for ids, number in zip(words, numbers, strict=True)]
    return [[*ids, framing.end] for ids in words]


def _repeated(spellings: Sequence[Sequence[int]]) -> set[tuple[int, ...]]:
    return {ids for ids, count in Counter(map(tuple, spellings)).items() if count > 1}


def _starts(ids: tuple[int, ...]) -> list[tuple[int, ...]]:
    """From the empty start to all of `ids`."""
    return [ids[:length] for length in range(len(ids) + 1)]
