"""Compares unlabelled rows with those that a task had when it was learned.

Answers are compared with those on the test rows, since the model is surer of rows that it trained on. The texts are
compared with all of the task's, its pool included, in embeddings that no training has touched. A text counts once in
every test, however often it comes, because repeats are not independent draws.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from qtuning.errors import DataError
from qtuning.inference.embedding import Embedder, joined
from qtuning.inference.responder import Responder
from qtuning.metrics.drift import LEVELS, p_of_higher, p_of_label_shares, p_of_novel_texts
from qtuning.operations.audit.fresh_rows import texts_of
from qtuning.records import Answer
from qtuning.results import AnswerProfile, Drift
from qtuning.tasks.data import TaskData
from qtuning.tasks.kinds import Kind
from qtuning.tasks.options import INPUTS
from qtuning.tasks.twins import twin_keys

MOST_ROWS = 1000
"""Each side of a test is a sample of at most this many distinct texts."""


@dataclass
class Tally:
    """Sums over all answers, and a sample of the distinct texts with theirs."""

    kind: Kind
    rows: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    flags: Counter[bool | None] = field(default_factory=Counter)
    confidence: float = 0.0
    sample: dict[int, tuple[str, Answer]] = field(default_factory=dict)
    """By twin key. The keys are hashes, so the lowest are a fair sample."""

    def add(self, table: pa.Table, answers: list[Answer]) -> None:
        self.rows += len(answers)
        self.flags.update(answer.get("unsure") for answer in answers)
        for answer in answers:
            self.labels.update({*self.labels_of(answer)})
            self.confidence += max(self.kind.rivals(answer))
        self.sample |= zip(twin_keys(table).tolist(), zip(_joined(table), answers, strict=True), strict=True)
        self.sample = {key: self.sample[key] for key in sorted(self.sample)[:MOST_ROWS]}

    def labels_of(self, answer: Answer) -> list[str]:
        return self.kind.labels_in(self.kind.prediction(answer))

    def profile(self, labels: Iterable[str]) -> AnswerProfile:
        flagged = self.flags[True] + self.flags[False]
        return AnswerProfile(
            rows=self.rows,
            label_shares={label: self.labels[label] / self.rows for label in labels},
            confidence=self.confidence / self.rows if self.kind.has_labels else None,
            unsure_share=self.flags[True] / flagged if flagged else None,
        )


def drift_of(responder: Responder, embed: Embedder, own: TaskData, batches: Iterable[pa.Table]) -> Drift:
    fresh, test = Tally(responder.kind), Tally(responder.kind)
    for table in batches:
        fresh.add(table, responder.answer(*texts_of(table)))
    if not fresh.rows:
        raise DataError("The input has no text to compare with the task's. Give some.")
    if len(scored := _distinct(own.scored)):
        test.add(scored, responder.answer(*texts_of(scored)))
    p_values = _answer_tests(test, fresh) if test.rows and responder.kind.has_labels else {}
    columns = [column for column in INPUTS if column in own.train.column_names]
    known = pa.concat_tables(table.select(columns) for name, table in own.tables.items() if name != "names")
    if len(known) < 2:
        raise DataError("The task has too few texts to compare these with. Give it more rows, or unlabelled texts.")
    seen = set(twin_keys(known).tolist())
    if new := [text for key, (text, _) in fresh.sample.items() if key not in seen]:
        p_values["texts"] = p_of_novel_texts(embed(_joined(_distinct(known))), embed(new))
    changed = [name for name, level in LEVELS.items() if p_values.get(name, 1) <= level]
    return Drift(
        **dict(fresh.profile(responder.labels)),
        drifted=bool(changed),
        changed=changed,
        p_values=p_values,
        expected=test.profile(responder.labels) if test.rows else None,
    )


def _answer_tests(test: Tally, fresh: Tally) -> dict[str, float]:
    sides = [[answer for _, answer in side.sample.values()] for side in (test, fresh)]
    found = {
        "label_shares": p_of_label_shares(*([*map(test.labels_of, side)] for side in sides)),
        "confidence": p_of_higher(*([-max(test.kind.rivals(answer)) for answer in side] for side in sides)),
    }
    if not test.flags[None]:
        found["unsure_share"] = p_of_higher(*([bool(answer["unsure"]) for answer in side] for side in sides))
    return found


def _distinct(table: pa.Table) -> pa.Table:
    return table.take(np.unique(twin_keys(table), return_index=True)[1][:MOST_ROWS])


def _joined(table: pa.Table) -> list[str]:
    return [joined(row["text"], row.get("text_pair")) for row in table.to_pylist()]
