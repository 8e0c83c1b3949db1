"""The kinds of task, each with all the behaviour that differs between them.

Commands that only read a stream import this package, so pyarrow and numpy are loaded inside the methods that use them.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from qtuning.records import Answer, Truth
from qtuning.tasks.kinds.base import Kind
from qtuning.tasks.kinds.entities import Entities
from qtuning.tasks.kinds.labels import OneLabel, SeveralLabels

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["KINDS", "Kind", "kind_of", "kind_of_answer", "prediction"]


def _may_be_classes(train: pa.Table, column: str) -> str | None:
    if (targets := len(train["target"].unique())) > min(20, len(train) / 2):
        return None
    return f"The targets take few values ({targets}). If they are classes, pass --label {column!r}."


_PLAIN = "There is no label or target, so this is a plain-text task: the model learns to continue its texts."
KINDS = {
    kind.name: kind
    for kind in (
        OneLabel("classification", "label", "encoder.self_training:SelfTrainingLearner", "labeller:LabellerLearner"),
        SeveralLabels("multilabel", "labels", "encoder.tagger:TaggerLearner", None),
        Entities("entities", "entities", "entities.learner:EntityLearner", None),
        Kind("generation", "target", None, "writer:WriterLearner", advice=_may_be_classes),
        Kind("text", "text", None, "writer:ContinuerLearner", advice=lambda _train, _column: _PLAIN),
    )
}


def kind_of(columns: Collection[str]) -> Kind:
    """The kind of task that a table with these columns holds."""
    return next(kind for kind in KINDS.values() if kind.truth in columns)


def kind_of_answer(answer: Answer) -> Kind:
    """A kind of task that answers in this form. Both kinds that write a text answer alike."""
    return next(kind for kind in KINDS.values() if kind.answer_key in answer)


def prediction(answer: Answer) -> Truth:
    """What an answer says, in the form of a row's truth."""
    return kind_of_answer(answer).prediction(answer)
