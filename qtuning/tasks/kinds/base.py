"""What every kind of task can do, as a kind without labels does it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from qtuning.records import Answer, TaskKind, Truth

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from qtuning.tasks.sheet import Fault

EMPTY_TARGET = '""'
"""Stands for an empty target in a spreadsheet, where a blank cell may be one that nobody has filled in."""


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

    answer_key: ClassVar[str] = "output"
    """The key under which an answer has its prediction."""
    metric: ClassVar[str | None] = None
    """What its score measures, unless a setting says."""
    has_labels: ClassVar[bool] = False
    fewest_labels: ClassVar[int] = 0
    """How many different labels the training rows need."""
    keeps_rows_of_dropped_labels: ClassVar[bool] = False
    reading: ClassVar[Mapping[str, Any]] = {}
    """The reader's options that make a further file come out as this kind."""
    blank_advice: ClassVar[str] = ""
    """What to tell someone who left the truth of an appended row blank."""
    reader: ClassVar[str | None] = None
    """Its class in `qtuning.readouts` that tokenises and answers without torch, unless a linear head does that."""
    needs_encoder: ClassVar[str] = ""
    """Ends the sentence with which a model that writes refuses this kind, if it has no `writer`."""
    onnx_writer: ClassVar[str] = "onnx_files"
    """The module in `qtuning.exports` that writes it as ONNX."""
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

    def read(self, cell: Any, text: str, class_names: Sequence[str] | None) -> Truth | Fault:
        """One row's truth from its cell in a file. `class_names` are what the column's numbers stand for."""
        from qtuning.tasks.fields import target_field

        return target_field(cell, class_names)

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

    def moved(self, truth: Any, source: str, text: str) -> Any:
        """The truth of the text `source`, for a text that differs from it only by case, spacing or Unicode form."""
        return truth

    def prediction(self, answer: Answer) -> Truth:
        """What an answer says, in the form of a row's truth."""
        fields: Mapping[str, Any] = answer
        return fields[self.answer_key]

    def cell(self, truth: Any, text: str) -> Any:
        """A row's truth as it is written into a spreadsheet, for a person to edit."""
        return truth or EMPTY_TARGET

    def worded(self, truth: Any, text: str) -> str:
        """A row's truth in a few words, for a table in the terminal."""
        return truth

    def spoken(self, answer: Answer) -> str:
        """An answer on one line, with its probabilities."""
        return answer["output"]

    def rivals(self, answer: Answer) -> list[float]:
        """The probabilities of the answers that compete for a text, which sum to 1."""
        return [0.5, 0.5]
