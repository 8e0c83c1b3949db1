"""Classification on a generative model: the probability that it writes each whole label.

This is constrained decoding over a trie of the labels' tokens. At each node the softmax runs over the tokens that
continue some label, and a label's probability is the product along its path, the end token included. So the
probabilities add up to 1, and one forward pass over the trie's branching nodes scores every label.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from qtuning.errors import ModelError
from qtuning.heads.off_topic import OffTopic, fit_off_topic
from qtuning.metrics.answers import label_answer
from qtuning.metrics.scores import Verdict, score_labels
from qtuning.models.attention.spans import Front, Tree
from qtuning.models.device import in_parts
from qtuning.models.generator import Generator
from qtuning.models.tokens.frames import Framing, Row
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.protocols import MIN_VALIDATION, Readout, Sample, is_uneven
from qtuning.readouts.tables import answer_table
from qtuning.readouts.writer import GenerativeLearner
from qtuning.records import Answer, Scores
from qtuning.settings.method import MethodSettings
from qtuning.tasks.labels import label_counts

OFF_TOPIC_EXAMPLES = 512
"""The centroids for `unsure` cost a forward pass of their own, so they take at most this many examples."""


class Labeller(Readout):
    max_output = 0

    def __init__(
        self,
        generator: Generator,
        *,
        labels: Sequence[str],
        spellings: Sequence[Sequence[int]],
        max_tokens: int,
        off_topic: OffTopic | None = None,
        log_prior: Sequence[float] = (),
        min_confidence: float = 0.0,
    ) -> None:
        """`spellings` has each label's tokens. None of them is a prefix of another.

        `log_prior`, if there is one, is added to the labels' log-probabilities in an answer.
        """
        self.log_prior, self.min_confidence = tuple(log_prior), min_confidence
        self.off_topic = off_topic and off_topic.to(generator.device)
        self.generator = generator
        self.labels = tuple(labels)
        self.spellings = [tuple(spelling) for spelling in spellings]
        self.max_tokens = max_tokens

        following: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for spelling in self.spellings:
            for start in _prefixes(spelling[:-1]):
                following[start].add(spelling[len(start)])
        # After a label's last branching node every token has probability 1, so those need not be run.
        nodes = sorted(
            {start for fork, tokens in following.items() if len(tokens) > 1 for start in _prefixes(fork)} | {()}
        )
        below = Counter(start for node in nodes for start in _prefixes(node))
        self.tree = Tree(
            [node[-1] for node in nodes[1:]], [len(node) - 1 for node in nodes[1:]], [below[n] - 1 for n in nodes[1:]]
        )

        edges = [(node, token) for node in nodes for token in sorted(following[node])]
        tokens = sorted({token for _, token in edges})
        node_numbers, token_numbers, edge_numbers = ({v: n for n, v in enumerate(of)} for of in (nodes, tokens, edges))
        barred = torch.ones(len(nodes), len(tokens), dtype=torch.bool)
        barred[[node_numbers[node] for node, _ in edges], [token_numbers[token] for _, token in edges]] = False
        paths = torch.zeros(len(edges), len(labels))
        self.steps: dict[Sequence[int], list[tuple[int, int]]] = {}
        """For each label's tokens: the index of each node on its path, and of the token that it takes there."""
        for label, spelling in enumerate(self.spellings):
            taken = [(start, spelling[len(start)]) for start in _prefixes(spelling[:-1]) if start in node_numbers]
            self.steps[spelling] = [(node_numbers[node], token_numbers[token]) for node, token in taken]
            paths[[edge_numbers[edge] for edge in taken], label] = 1
        self.barred, self.paths = barred.to(generator.device), paths.to(generator.device)
        self.edges = (~self.barred).flatten().nonzero().flatten()
        self.weight = generator.output_weight[tokens].float()
        self.height = max(map(len, nodes))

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

    def loss(self, prompt: Prompt, examples: Sequence[Row]) -> Tensor:
        logits, truth, _ = self.decisions(prompt, examples)
        return cross_entropy(logits, truth, reduction="sum")

    def decisions(self, prompt: Prompt, examples: Sequence[Row]) -> tuple[Tensor, Tensor, list[int]]:
        """A decision at each node on the true label's path. Only that path is run, whatever the number of labels."""
        steps_taken = [self.steps[row.truth] for row in examples]
        targets = [Tree.chain(row.truth[: len(steps) - 1]) for row, steps in zip(examples, steps_taken, strict=True)]
        nodes, tokens = torch.tensor([step for steps in steps_taken for step in steps], device=self.weight.device).T
        return (
            self._logits(self._states(prompt, examples, targets), self.barred[nodes]),
            tokens,
            list(map(len, steps_taken)),
        )

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Row]) -> list[Tensor]:
        states = self._states(prompt, examples, [self.tree] * len(examples))
        return list(self._by_label(states.unflatten(0, (len(examples), -1)))[:, None])

    def answer(self, states: Tensor, output: Sequence[int]) -> Answer:
        unsure = self.off_topic.unsure(states[:1].float())[0] if self.off_topic else None
        logits = self._by_label(states)
        if self.log_prior:
            logits = logits + logits.new_tensor(self.log_prior)
        return label_answer(self.labels, logits.softmax(dim=-1).tolist(), unsure, self.min_confidence)

    def score(self, prepared: Front, table: pa.Table) -> Scores:
        answers = answer_table(self.generator, self, prepared, table)
        verdicts = (Verdict(one["label"], one["probabilities"][one["label"]], one["unsure"]) for one in answers)
        return score_labels(table["label"].to_pylist(), verdicts, self.labels)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        values = {"labels": self.labels, "spellings": self.spellings, "max_tokens": self.max_tokens}
        if self.log_prior:
            values["log_prior"] = self.log_prior
        return {"kind": "classification", **values}, self.off_topic.tensors() if self.off_topic else {}

    @torch.no_grad()
    def first_states(self, prompt: Prompt, examples: Sequence[Row]) -> Tensor:
        """[examples, width] on the CPU: the hidden state from which the model starts to write a label."""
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


class LabellerLearner(GenerativeLearner):
    readout: Labeller

    def __init__(self, generator: Generator, train: pa.Table, settings: MethodSettings) -> None:
        self.labels, self.keep = tuple(sorted(train["label"].unique().to_pylist())), settings.unsure.keep
        # Only where the labels are uneven do the updates draw them equally often. Otherwise they teach the prior.
        sizes = list(label_counts(train).values())
        corrected = settings.labels.prior == "rows" and is_uneven(sizes)
        self.log_prior = [math.log(size / len(train)) for size in sizes] if corrected else []
        spellings = spell_labels(generator.framing, self.labels, generator.framing.output_limit(settings))
        self.readout = Labeller(
            generator, labels=self.labels, spellings=spellings, max_tokens=settings.train.max_tokens
        )

    @staticmethod
    def load(generator: Generator, values: dict[str, Any], tensors: dict[str, Tensor]) -> Labeller:
        return Labeller(generator, **values, off_topic=OffTopic.from_tensors(tensors))

    def calibrate(self, prompt: Prompt, sample: Sample, validation: Sequence[Row]) -> Labeller:
        """Adds the labels' prior to the model's own probabilities, and fits the threshold for `unsure`."""
        old, count = self.readout, min(len(sample), max(OFF_TOPIC_EXAMPLES, len(self.labels)))
        sample, indices = sample.take(range(count)), {spelling: index for index, spelling in enumerate(old.spellings)}
        held_out = validation if len(validation) >= MIN_VALIDATION else ()
        states = old.first_states(prompt, [*sample.examples, *held_out])
        labels, groups = [[indices[row.truth]] for row in sample.examples], torch.tensor(sample.group_numbers())
        found = fit_off_topic(states[:count], labels, groups, states[count:], layers=1, keep=self.keep)
        return Labeller(
            old.generator,
            labels=old.labels,
            spellings=old.spellings,
            max_tokens=old.max_tokens,
            off_topic=found,
            log_prior=self.log_prior,
        )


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


def _prefixes(ids: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Every prefix of `ids`, from the empty one to the whole."""
    return [ids[:length] for length in range(len(ids) + 1)]
