"""Tasks that are answered with text: rows with a target, and plain text that is split into prefix and target."""

import math
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from qtuning.learning.device import in_parts
from qtuning.learning.overlap import score_outputs
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Readout
from qtuning.models.attention.spans import Front, Tree
from qtuning.models.generator import Generator
from qtuning.models.tokens.frames import output_length
from qtuning.readouts.readout import answer_table, encoded_chunks
from qtuning.records import Answer, Scores, TaskKind
from qtuning.settings.method import MethodSettings
from qtuning.settings.recipes import Recipe
from qtuning.tasks.kinds import KINDS

SCORED_PREFIX = 0.75
"""A plain text is scored behind a prefix of up to this share of its tokens. It defines the measure, for ever."""

_LOGIT_ROWS = 512


class Lesson(NamedTuple):
    inputs: Sequence[int]
    targets: Sequence[int]


class Writer(Readout):
    kind: TaskKind = "generation"
    only_metric = ""
    recipe: Recipe
    """Only one that is made for training has it."""
    tree = Tree.chain()

    def __init__(self, generator: Generator, *, max_tokens: int, max_output: int, metric: str) -> None:
        self.generator = generator
        self.framing = generator.framing
        self.max_tokens = max_tokens
        self.max_output = max_output
        self.metric = metric

    @classmethod
    def for_task(cls, generator: Generator, train: pa.Table, settings: MethodSettings, recipe: Recipe) -> Self:
        framing, column = generator.framing, KINDS[cls.kind].truth
        limit, longest, unwritable = framing.output_limit(settings), 0, 0
        for text, ids in framing.column_words(train, column, limit):
            longest = max(longest, len(ids))
            unwritable += len(ids) <= limit and framing.spell(ids).split() != text.split()
        most = output_length(longest, limit, recipe.output_growth)
        metric = cls.only_metric or settings.generation.metric
        writer = cls(generator, max_tokens=settings.train.max_tokens, max_output=most, metric=metric)
        writer.recipe = recipe
        if unwritable:
            writer.warnings = (
                f"The model's tokenizer cannot write {unwritable} of the {len(train)} {column}s as they are, because "
                "it lacks or changes some of their characters. GPT-2, SmolLM and Qwen can write any text.",
            )
        return writer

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

    def lesson(self, row: Any, prompt_rows: int) -> Lesson:
        return Lesson(self.question(row, prompt_rows), row.truth)

    def loss(self, prompt: Prompt, examples: Sequence[Any], *, training: bool) -> Tensor:
        lessons = [self.lesson(row, len(prompt)) for row in examples]
        return self._loss(self.generator.front(prompt), lessons)

    def terms(self, examples: Sequence[Any]) -> int:
        return sum(len(row.truth) for row in examples)

    def choices(self, prompt: Prompt, examples: Sequence[Any]) -> tuple[Tensor, Tensor, list[int]]:
        logits, lessons = self._first_logits(prompt, examples)
        truth = torch.tensor([token for lesson in lessons for token in lesson.targets], device=logits.device)
        return logits, truth, [len(lesson.targets) for lesson in lessons]

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Any]) -> list[Tensor]:
        logits, lessons = self._first_logits(prompt, examples)
        return list(logits.log_softmax(dim=-1).split([len(lesson.targets) for lesson in lessons]))

    def answer(self, states: Tensor, output: Sequence[int]) -> Answer:
        return {"output": self.framing.spell(output).strip()}

    def score(self, prepared: Front, table: pa.Table) -> Scores:
        answers = answer_table(self.generator, self, prepared, table)
        return score_outputs(table["target"].to_pylist(), (answer["output"] for answer in answers), self.metric)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {name: getattr(self, name) for name in ("kind", "max_tokens", "max_output", "metric")}, {}

    def _room(self, prompt_rows: int) -> int:
        return self.framing.input_room(self.max_tokens, prompt_rows, self.max_output)

    def _first_logits(self, prompt: Prompt, examples: Sequence[Any]) -> tuple[Tensor, list[Lesson]]:
        lessons = [self.lesson(row, len(prompt)) for row in examples]
        lessons = [Lesson(inputs, targets[: self.recipe.retained_tokens]) for inputs, targets in lessons]
        return self.generator.logits(self._states(self.generator.front(prompt), lessons)), lessons

    def _states(self, front: Front, lessons: Sequence[Lesson]) -> Tensor:
        """The state that predicts each target token."""
        trees = [Tree.chain(lesson.targets[:-1]) for lesson in lessons]
        return self.generator.states(front, [lesson.inputs for lesson in lessons], trees)

    def _loss(self, front: Front, lessons: Sequence[Lesson]) -> Tensor:
        states = self._states(front, lessons)
        truth = torch.tensor([token for lesson in lessons for token in lesson.targets], device=states.device)
        parts = zip(states.split(_LOGIT_ROWS), truth.split(_LOGIT_ROWS), strict=True)
        return torch.stack([cross_entropy(self.generator.logits(s), t, reduction="sum") for s, t in parts]).sum()


class Passage(NamedTuple):
    """A plain text as tokens."""

    ids: list[int]
    """With the end token, unless the text was cut."""
    ending: list[int]
    """The last tokens of the whole text, which an answer continues."""
    share: float
    """Of its tokens, those before the split."""

    @property
    def split(self) -> int:
        return int(self.share * (len(self.ids) - 1))


class Continuer(Writer):
    """Prefix language modelling. The score is 1 / perplexity, the geometric mean of the targets' probabilities."""

    kind: TaskKind = "text"
    only_metric = "inverse_perplexity"

    def encode(self, table: pa.Table) -> list[Passage]:
        """A text's split comes from its own bytes, so every evaluation splits it at the same point."""
        columns = [table[name].to_pylist() for name in ("text", "text_pair") if name in table.column_names]
        texts, limit = ["\n".join(row) for row in zip(*columns, strict=True)], self.max_output
        return [
            Passage(
                self.framing.ended(ids, limit),
                ids if len(ids) <= limit else self.framing.last_words(text, self.max_tokens),
                zlib.crc32(text.encode()) / 2**32 * SCORED_PREFIX,
            )
            for text, ids in zip(texts, self.framing.words(texts, limit), strict=True)
        ]

    def vary(self, examples: Sequence[Passage]) -> list[Passage]:
        draws = torch.rand(len(examples)).tolist()
        return [
            row._replace(share=draw * self.recipe.longest_prefix) for row, draw in zip(examples, draws, strict=True)
        ]

    def question(self, row: Passage, prompt_rows: int) -> list[int]:
        return self.framing.frame_plain(row.ending, self._room(prompt_rows))

    def lesson(self, row: Passage, prompt_rows: int) -> Lesson:
        return Lesson(self.framing.frame_plain(row.ids[: row.split], self._room(prompt_rows)), row.ids[row.split :])

    def terms(self, examples: Sequence[Passage]) -> int:
        return sum(len(row.ids) - row.split for row in examples)

    def answer(self, states: Tensor, output: Sequence[int]) -> Answer:
        """A space at its start is part of a continuation, and some tokenizers write one only behind a word."""
        (word,) = self.framing.words(["a"], 8)
        return {"output": self.framing.spell([*word, *output]).removeprefix(self.framing.spell(word))}

    @torch.no_grad()
    def score(self, prepared: Front, table: pa.Table) -> Scores:
        total, tokens = 0.0, 0
        for rows in encoded_chunks(self, table):
            tokens += self.terms(rows)
            lessons = [self.lesson(row, len(prepared.prompt)) for row in rows]
            batches = self.generator.batches([prepared] * len(rows), [len(row.ids) for row in rows])
            for _, loss in in_parts(partial(self._loss, prepared), ([lessons[n] for n in batch] for batch in batches)):
                total += loss.item()
        metrics = {"inverse_perplexity": math.exp(-total / tokens), "perplexity": math.exp(total / tokens)}
        return Scores(score=metrics[self.metric], metric=self.metric, rows=len(table), metrics=metrics)
