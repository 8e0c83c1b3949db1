"""The kinds of task whose rows have one label, or a list of labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from qtuning.records import Answer, Truth
from qtuning.tasks.kinds.base import Kind

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from qtuning.tasks.sheet import Fault


class OneLabel(Kind):
    """Each row has exactly one label."""

    answer_key, metric = "label", "accuracy"
    has_labels, fewest_labels = True, 2
    onnx_answers = "[labels[place] for place in found['probabilities'].argmax(axis=1)]"

    def read(self, cell: Any, text: str, class_names: Sequence[str] | None) -> Truth | Fault:
        from qtuning.tasks.fields import label_field

        return label_field(cell, class_names)

    def labels_in(self, truth: str) -> list[str]:
        return [truth]

    def renamed(self, truth: str, names: Mapping[str, str | None]) -> str | None:
        return names.get(truth, truth)

    def mentions(self, table: pa.Table) -> tuple[pa.ChunkedArray, np.ndarray]:
        import numpy as np

        return table[self.truth], np.arange(len(table))

    def classes(self, table: pa.Table) -> np.ndarray:
        return numbered(table[self.truth])

    def spoken(self, answer: Answer) -> str:
        label = answer["label"]
        return f"{label} ({answer['probabilities'][label]:.2f}{', unsure' if answer['unsure'] else ''})"

    def rivals(self, answer: Answer) -> list[float]:
        return list(answer["probabilities"].values())


class SeveralLabels(Kind):
    """Each row has a sorted list of labels, which may be empty."""

    answer_key, metric = "labels", "micro_f1"
    has_labels, fewest_labels, keeps_rows_of_dropped_labels = True, 1, True
    reading: ClassVar[Mapping[str, Any]] = {"several": True}
    blank_advice = " Write [] for a row to which none applies."
    needs_encoder = (
        "needs a decision on each label. Learn it in a stream on an encoder, such as the default model, or write its "
        "labels as a text and pass --target."
    )
    onnx_answers = "[[labels[place] for place in row.nonzero()[0]] for row in found['chosen']]"

    def arrow_type(self) -> pa.DataType:
        import pyarrow as pa

        return pa.list_(pa.string())

    def read(self, cell: Any, text: str, class_names: Sequence[str] | None) -> Truth | Fault:
        from qtuning.tasks.fields import labels_field

        return labels_field(cell, class_names)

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

        return numbered(pc.binary_join(table[self.truth], "\0"))

    def test_mask(self, table: pa.Table, twins: np.ndarray) -> np.ndarray:
        from qtuning.tasks.stratification import by_labels

        return by_labels([self.labels_in(truth) for truth in table[self.truth].to_pylist()], twins)

    def is_renaming(self, rows: int, moved: int) -> bool:
        """Labels often occur together, so only one that all of the rows have can be the new name."""
        return moved == rows

    def cell(self, truth: Any, text: str) -> Any:
        return truth

    def worded(self, truth: list[str], text: str) -> str:
        return ", ".join(truth) or "(no label)"

    def spoken(self, answer: Answer) -> str:
        labels = [f"{label} ({answer['probabilities'][label]:.2f})" for label in answer["labels"]]
        return self.worded(labels, "") + ("; unsure" if answer["unsure"] else "")

    def rivals(self, answer: Answer) -> list[float]:
        """The labels do not compete, so these are yes and no for the label that is most in doubt."""
        share = min(answer["probabilities"].values(), key=lambda share: abs(share - 0.5))
        return [share, 1 - share]


def numbered(column: pa.ChunkedArray) -> np.ndarray:
    """A number from 0 for each value, which is equal for equal values."""
    import numpy as np
    import pyarrow.compute as pc

    return np.asarray(pc.index_in(column, pc.unique(column)))
