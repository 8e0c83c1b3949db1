"""All that differs between kinds of task. Other modules look it up here, and never test for a kind."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from qtuning.records import TaskKind

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Kind:
    name: TaskKind
    truth: str
    """The column that answers are held against."""
    head: str | None
    writer: str | None
    """Its learners, in `qtuning.readouts`: on a model that only reads, and on one that writes."""
    has_labels: bool = False
    several: bool = False
    """Whether its truth is a sorted list of labels, which may be empty."""
    advice: Callable[[pa.Table, str], str | None] = lambda _train, _column: None
    """A warning, from the training rows and the user's name for the truth, if another kind may have been meant."""

    @property
    def is_plain(self) -> bool:
        """Whether the rows are texts and nothing else."""
        return self.truth == "text"


def _may_be_classes(train: pa.Table, column: str) -> str | None:
    if (targets := len(train["target"].unique())) > min(20, len(train) / 2):
        return None
    return f"The targets take few values ({targets}). If they are classes, pass --label {column!r}."


_PLAIN = "There is no label or target, so this is a plain-text task: the model learns to continue its texts."
KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            "classification",
            "label",
            "encoder.classifier:ClassifierLearner",
            "labeller:LabellerLearner",
            has_labels=True,
        ),
        Kind("multilabel", "labels", "encoder.tagger:TaggerLearner", None, has_labels=True, several=True),
        Kind("generation", "target", None, "writer:WriterLearner", advice=_may_be_classes),
        Kind("text", "text", None, "writer:ContinuerLearner", advice=lambda _train, _column: _PLAIN),
    )
}


def kind_of(columns: Collection[str]) -> Kind:
    """The first whose truth is among a table's columns."""
    return next(kind for kind in KINDS.values() if kind.truth in columns)
