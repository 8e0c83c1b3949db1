"""The kinds of task, each with all the behaviour that differs between them.

Commands that only read a stream import this module, so pyarrow and numpy are loaded inside the methods that use them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from qtuning.records import TaskKind, Truth

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa


@dataclass(frozen=True)
class Kind:
    """A kind of task without labels. The kinds with labels override its methods."""

    name: TaskKind
    truth: str
    """The column that holds each row's right answer."""
    head: str | None
    writer: str | None
    """Its learners, in `qtuning.readouts`: on a model that only reads, and on one that writes."""
    advice: Callable[[pa.Table, str], str | None] = lambda _train, _column: None
    """Warns, from the training rows and the user's name for the truth, if another kind may have been meant."""

    has_labels: ClassVar[bool] = False
    fewest_labels: ClassVar[int] = 0
    """How many different labels the training rows need."""
    keeps_rows_of_dropped_labels: ClassVar[bool] = False
    reading: ClassVar[Mapping[str, Any]] = {}
    """The reader's options that make a further file come out as this kind."""
    blank_advice: ClassVar[str] = ""
    """What to tell someone who left the truth of an appended row blank."""
    onnx_answers: ClassVar[str] = ""
    """The Python expression, in an ONNX export's card, that turns the graph's outputs into answers."""

    @property
    def is_plain(self) -> bool:
        """Whether the rows are texts and nothing else."""
        return self.truth == "text"

    def arrow_type(self) -> pa.DataType:
        """The type of the truth column."""
        import pyarrow as pa

        return pa.string()

    def labels_in(self, truth: Any) -> list[str]:
        """The labels in one row's truth."""
        return []

    def renamed(self, truth: Any, names: Mapping[str, str | None]) -> Truth | None:
        """One row's truth with its labels under other names. A name of None drops a label, and None drops the row."""
        return truth

    def mentions(self, table: pa.Table) -> tuple[pa.ChunkedArray, np.ndarray]:
        """Every label of every row, and the number of the row that each belongs to."""
        import numpy as np
        import pyarrow as pa

        return pa.chunked_array([], pa.string()), np.arange(0)

    def classes(self, table: pa.Table) -> np.ndarray:
        """A number for each row, which is equal for rows with the same labels."""
        import numpy as np

        return np.zeros(len(table), dtype=np.int32)

    def test_mask(self, table: pa.Table, twins: np.ndarray) -> np.ndarray:
        """Which rows to hold out for testing, given each row's twin key."""
        from qtuning.tasks.stratification import by_class

        return by_class(self.classes(table), twins)

    def is_renaming(self, rows: int, moved: int) -> bool:
        """Whether a label that is gone counts as renamed, if `moved` of its `rows` now have one other label."""
        return 2 * moved > rows

    def truth_of(self, label: str) -> Truth:
        """The truth of a row that has this label and no other."""
        return label

    def rivals(self, probabilities: Sequence[float]) -> list[float]:
        """The probabilities of the answers that compete for a text, which sum to 1."""
        return list(probabilities)

    def rival_sizes(self, label_rows: Sequence[int]) -> list[float]:
        """How many training rows each of the `rivals` has, given the rows of each label."""
        return [1.0, 1.0]


class OneLabel(Kind):
    """Each row has exactly one label."""

    has_labels, fewest_labels = True, 2
    onnx_answers = "[labels[place] for place in found['probabilities'].argmax(axis=1)]"

    def labels_in(self, truth: str) -> list[str]:
        return [truth]

    def renamed(self, truth: str, names: Mapping[str, str | None]) -> str | None:
        return names.get(truth, truth)

    def mentions(self, table: pa.Table) -> tuple[pa.ChunkedArray, np.ndarray]:
        import numpy as np

        return table[self.truth], np.arange(len(table))

    def classes(self, table: pa.Table) -> np.ndarray:
        return _numbered(table[self.truth])

    def rival_sizes(self, label_rows: Sequence[int]) -> list[float]:
        return [float(rows) for rows in label_rows]


class SeveralLabels(Kind):
    """Each row has a sorted list of labels, which may be empty."""

    has_labels, fewest_labels, keeps_rows_of_dropped_labels = True, 1, True
    reading: ClassVar[Mapping[str, Any]] = {"several": True}
    blank_advice = " Write [] for a row to which none applies."
    onnx_answers = "[[labels[place] for place in row.nonzero()[0]] for row in found['chosen']]"

    def arrow_type(self) -> pa.DataType:
        import pyarrow as pa

        return pa.list_(pa.string())

    def labels_in(self, truth: list[str]) -> list[str]:
        return truth

    def renamed(self, truth: list[str], names: Mapping[str, str | None]) -> list[str]:
        """A row stays when it loses a label, since it still teaches the others."""
        return sorted({new for label in truth if (new := names.get(label, label)) is not None})

    def mentions(self, table: pa.Table) -> tuple[pa.ChunkedArray, np.ndarray]:
        import numpy as np
        import pyarrow.compute as pc

        return pc.list_flatten(table[self.truth]), np.asarray(pc.list_parent_indices(table[self.truth]))

    def classes(self, table: pa.Table) -> np.ndarray:
        import pyarrow.compute as pc

        return _numbered(pc.binary_join(table[self.truth], "\0"))

    def test_mask(self, table: pa.Table, twins: np.ndarray) -> np.ndarray:
        from qtuning.tasks.stratification import by_labels

        return by_labels(table[self.truth].to_pylist(), twins)

    def is_renaming(self, rows: int, moved: int) -> bool:
        """Labels often occur together, so only one that all of the rows have can be the new name."""
        return moved == rows

    def truth_of(self, label: str) -> list[str]:
        return [label]

    def rivals(self, probabilities: Sequence[float]) -> list[float]:
        """The labels do not compete, so these are yes and no for the label that is most in doubt."""
        share = min(probabilities, key=lambda share: abs(share - 0.5))
        return [share, 1 - share]


def _numbered(column: pa.ChunkedArray) -> np.ndarray:
    import numpy as np
    import pyarrow.compute as pc

    return np.asarray(pc.index_in(column, pc.unique(column)))


def _may_be_classes(train: pa.Table, column: str) -> str | None:
    if (targets := len(train["target"].unique())) > min(20, len(train) / 2):
        return None
    return f"The targets take few values ({targets}). If they are classes, pass --label {column!r}."


_PLAIN = "There is no label or target, so this is a plain-text task: the model learns to continue its texts."
KINDS = {
    kind.name: kind
    for kind in (
        OneLabel("classification", "label", "encoder.classifier:ClassifierLearner", "labeller:LabellerLearner"),
        SeveralLabels("multilabel", "labels", "encoder.tagger:TaggerLearner", None),
        Kind("generation", "target", None, "writer:WriterLearner", advice=_may_be_classes),
        Kind("text", "text", None, "writer:ContinuerLearner", advice=lambda _train, _column: _PLAIN),
    )
}


def kind_of(columns: Collection[str]) -> Kind:
    """The kind of task that a table with these columns holds."""
    return next(kind for kind in KINDS.values() if kind.truth in columns)
