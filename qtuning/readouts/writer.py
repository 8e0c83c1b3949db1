"""Tasks that are answered with text: rows with a target, and plain text that is split into prefix and target."""

import math
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from qtuning.metrics.overlap import score_outputs
from qtuning.models.attention.spans import Front, Tree
from qtuning.models.device import in_parts
from qtuning.models.generator import Generator
from qtuning.models.tokens.frames import output_length
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.protocols import Example, Learner, Objective, Readout, Sample
from qtuning.readouts.tables import answer_table, encoded_chunks
from qtuning.records import Answer, Scores, TaskKind
from qtuning.settings.method import MethodSettings
from qtuning.tasks.kinds import KINDS

LONGEST_PREFIX = 0.75
"""A plain text is split behind up to this share of its tokens. That defines its score, so it never changes."""
COMPARED_TOKENS = 8
"""Retention and the choice of a start use only the first target tokens, as each has logits for a whole vocabulary."""

_LOGIT_ROWS = 512


class Forced(NamedTuple):
    """One example for teacher forcing."""

    inputs: Sequence[int]
    targets: Sequence[int]


class Writer(Readout):
    kind: TaskKind = "generation"
    labels = ()
    tree = Tree.chain()

    def __init__(self, generator: Generator, *, max_tokens: int, max_output: int, metric: str) -> None:
        self.generator = generator
        self.framing = generator.framing
        self.max_tokens = max_tokens
        self.max_output = max_output
        self.metric = metric

    def encode(self, table: pa.Table) -> list[Any]:
        rows = self.framing.rows(table, self.max_tokens)
        if "target" not in table.column_names:
            return rows
        targets = self.framing.answers(table["target"].to_pylist(), self.max_output)
        pairs = zip(rows, targets, strict=True)
        return [row._replace(truth=self.framing.ended(ids, self.max_output)) for row, ids in pairs]

    def question(self, row: Any, prompt_rows: int) -> list[int]:
        return self.framing.frame(row, self._room(prompt_rows))

    def tokens(self, example: Any) -> int:
        return len(self.question(example, 0))

    def forced(self, row: Any, prompt_rows: int) -> Forced:
        return Forced(self.question(row, prompt_rows), row.truth)

    def loss(self, prompt: Prompt, examples: Sequence[Any]) -> Tensor:
        forced = [self.forced(row, len(prompt)) for row in examples]
        return self._loss(self.generator.front(prompt), forced)

    def terms(self, examples: Sequence[Any]) -> int:
        return sum(len(row.truth) for row in examples)

    def decisions(self, prompt: Prompt, examples: Sequence[Any]) -> tuple[Tensor, Tensor, list[int]]:
        logits, forced = self._first_logits(prompt, examples)
        truth = torch.tensor([token for one in forced for token in one.targets], device=logits.device)
        return logits, truth, [len(one.targets) for one in forced]

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Any]) -> list[Tensor]:
        logits, forced = self._first_logits(prompt, examples)
        return list(logits.log_softmax(dim=-1).split([len(one.targets) for one in forced]))

    def answer(self, states: Tensor, output: Sequence[int]) -> Answer:
        return {"output": self.framing.spell(output).strip()}

    def score(self, prepared: Front, table: pa.Table) -> Scores:
        answers = answer_table(self.generator, self, prepared, table)
        return score_outputs(table["target"].to_pylist(), (answer["output"] for answer in answers), self.metric)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {name: getattr(self, name) for name in ("kind", "max_tokens", "max_output", "metric")}, {}

    def _room(self, prompt_rows: int) -> int:
        return self.framing.input_room(self.max_tokens, prompt_rows, self.max_output)

    def _first_logits(self, prompt: Prompt, examples: Sequence[Any]) -> tuple[Tensor, list[Forced]]:
        forced = [self.forced(row, len(prompt)) for row in examples]
        forced = [Forced(inputs, targets[:COMPARED_TOKENS]) for inputs, targets in forced]
        return self.generator.logits(self._states(self.generator.front(prompt), forced)), forced

    def _states(self, front: Front, forced: Sequence[Forced]) -> Tensor:
        """The state that predicts each target token."""
        trees = [Tree.chain(one.targets[:-1]) for one in forced]
        return self.generator.states(front, [one.inputs for one in forced], trees)

    def _loss(self, front: Front, forced: Sequence[Forced]) -> Tensor:
        states = self._states(front, forced)
        truth = torch.tensor([token for one in forced for token in one.targets], device=states.device)
        parts = zip(states.split(_LOGIT_ROWS), truth.split(_LOGIT_ROWS), strict=True)
        return torch.stack([cross_entropy(self.generator.logits(s), t, reduction="sum") for s, t in parts]).sum()


class Passage(NamedTuple):
    """A plain text as tokens."""

    ids: list[int]
    """With the end token, unless the text was cut."""
    ending: list[int]
    """The last tokens of the whole text, which an answer continues."""
    share: float
    """The share of its tokens that lie before the split."""

    @property
    def split(self) -> int:
        return int(self.share * (len(self.ids) - 1))


class Continuer(Writer):
    """Prefix language modelling. The score is 1 / perplexity, the geometric mean of the targets' probabilities."""

    kind: TaskKind = "text"

    def encode(self, table: pa.Table) -> list[Passage]:
        """A text's split comes from its own bytes, so every evaluation splits it at the same point."""
        columns = [table[name].to_pylist() for name in ("text", "text_pair") if name in table.column_names]
        texts, limit = ["\n".join(row) for row in zip(*columns, strict=True)], self.max_output
        return [
            Passage(
                self.framing.ended(ids, limit),
                ids if len(ids) <= limit else self.framing.last_words(text, self.max_tokens),
                zlib.crc32(text.encode()) / 2**32 * LONGEST_PREFIX,
            )
            for text, ids in zip(texts, self.framing.words(texts, limit), strict=True)
        ]

    def question(self, row: Passage, prompt_rows: int) -> list[int]:
        return self.framing.frame_plain(row.ending, self._room(prompt_rows))

    def forced(self, row: Passage, prompt_rows: int) -> Forced:
        return Forced(self.framing.frame_plain(row.ids[: row.split], self._room(prompt_rows)), row.ids[row.split :])

    def terms(self, examples: Sequence[Passage]) -> int:
        return sum(len(row.ids) - row.split for row in examples)

    def answer(self, states: Tensor, output: Sequence[int]) -> Answer:
        """A continuation keeps its leading space. Some tokenizers decode that only behind a word, so one is added."""
        (word,) = self.framing.words(["a"], 8)
        return {"output": self.framing.spell([*word, *output]).removeprefix(self.framing.spell(word))}

    @torch.no_grad()
    def score(self, prepared: Front, table: pa.Table) -> Scores:
        total, tokens = 0.0, 0
        for rows in encoded_chunks(self, table):
            tokens += self.terms(rows)
            forced = [self.forced(row, len(prepared.prompt)) for row in rows]
            batches = self.generator.batches([prepared] * len(rows), [len(row.ids) for row in rows])
            for _, loss in in_parts(partial(self._loss, prepared), ([forced[n] for n in batch] for batch in batches)):
                total += loss.item()
        metrics = {"inverse_perplexity": math.exp(-total / tokens), "perplexity": math.exp(total / tokens)}
        return Scores(score=metrics[self.metric], metric=self.metric, rows=len(table), metrics=metrics)


class GenerativeLearner(Learner, Objective):
    """A model that writes has no head to fit, so the objective is its readout's own loss."""

    readout: Any

    def encode(self, table: pa.Table) -> list[Example]:
        return self.readout.encode(table)

    def fit(self, prompt: Prompt, sample: Sample) -> Readout:
        return self.readout

    def objective(self, prompt: Prompt, sample: Sample) -> Objective:
        return self

    def augment(self, batch: Sample) -> Sequence[Example]:
        return batch.examples

    def loss(self, prompt: Prompt, examples: Sequence[Example]) -> Tensor:
        return self.readout.loss(prompt, examples)

    def terms(self, examples: Sequence[Example]) -> int:
        return self.readout.terms(examples)

    def decisions(self, prompt: Prompt, examples: Sequence[Example]) -> tuple[Tensor, Tensor, list[int]]:
        return self.readout.decisions(prompt, examples)


class WriterLearner(GenerativeLearner):
    labels = ()
    writer: type[Writer] = Writer
    fixed_metric = ""

    def __init__(self, generator: Generator, train: pa.Table, settings: MethodSettings) -> None:
        framing, column = generator.framing, KINDS[self.writer.kind].truth
        limit, longest, unwritable = framing.output_limit(settings), 0, 0
        for text, ids in framing.column_words(train, column, limit):
            longest = max(longest, len(ids))
            unwritable += len(ids) <= limit and framing.spell(ids).split() != text.split()
        most, metric = output_length(longest, limit), self.fixed_metric or settings.generation.metric
        self.readout = self.writer(generator, max_tokens=settings.train.max_tokens, max_output=most, metric=metric)
        if unwritable:
            self.warnings = (
                f"The model's tokenizer cannot write {unwritable} of the {len(train)} {column}s as they are, because "
                "it lacks or changes some of their characters. GPT-2, SmolLM and Qwen can write any text.",
            )

    @classmethod
    def load(cls, generator: Generator, values: dict[str, Any], tensors: dict[str, Tensor]) -> Writer:
        return cls.writer(generator, **values)


class ContinuerLearner(WriterLearner):
    writer = Continuer
    fixed_metric = "inverse_perplexity"

    def augment(self, batch: Sample) -> list[Passage]:
        """Each update splits each text at a new random point."""
        draws = torch.rand(len(batch)).tolist()
        return [row._replace(share=draw * LONGEST_PREFIX) for row, draw in zip(batch.examples, draws, strict=True)]
