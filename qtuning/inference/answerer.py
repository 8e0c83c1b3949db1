"""Answers from a stored snapshot. The live queue plays no part, so nothing is ever forgotten."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import pyarrow as pa
from torch import Tensor

from qtuning.errors import DataError
from qtuning.inference.responder import Responder
from qtuning.models.backbone import Backbone
from qtuning.models.device import device_faults
from qtuning.prompts.snapshot import Snapshot
from qtuning.readouts.protocols import Example, Readout
from qtuning.readouts.registry import load_readout
from qtuning.readouts.tables import answer_table
from qtuning.records import Answer, Scores, Truth
from qtuning.tasks.kinds import prediction


class Answerer(Responder):
    """A snapshot on the torch engine. Unlike other responders, it can also score a table."""

    readout: Readout

    def __init__(self, backbone: Backbone, snapshot: bytes) -> None:
        stored = Snapshot.from_bytes(snapshot)
        super().__init__(backbone, stored)
        self.backbone = backbone
        with self.faults():
            self.readout = load_readout(backbone, stored.kind, stored.readout, stored.readout_tensors)
            self.prepared = backbone.prepare(stored.prompt.to(backbone.device))

    def faults(self) -> AbstractContextManager[None]:
        """Answering needs less memory than training did, so running out of it is blamed on the machine."""
        return device_faults(self.backbone.device, blames_task=False)

    def encode(self, columns: Sequence[Sequence[str]]) -> list[tuple[Example, int]]:
        table = pa.table([pa.array(column, pa.string()) for column in columns], ["text", "text_pair"][: len(columns)])
        return [(example, self.readout.tokens(example)) for example in self.readout.encode(table)]

    def score(self, table: pa.Table) -> Scores:
        """A label that training never saw counts as a wrong answer."""
        kind = self.kind
        if kind.truth not in table.column_names or not len(table):
            raise DataError(
                f"There are no rows with a {kind.truth.removesuffix('s')} to score this {kind.name} task on. Give some."
            )
        self.check_pairing("text_pair" in table.column_names)
        with self.faults():
            return self.readout.score(self.prepared, table)

    def answer_table(self, table: pa.Table) -> Iterator[Answer]:
        """Answers any number of rows, in bounded memory."""
        self.check_pairing("text_pair" in table.column_names)
        with self.faults():
            yield from answer_table(self.backbone, self.readout, self.prepared, table)

    def predicted(self, table: pa.Table) -> list[Truth]:
        """Each row's label, labels or output."""
        return list(map(prediction, self.answer_table(table)))

    def embed(self, table: pa.Table) -> Tensor | None:
        """The features [rows, width] that the task's head reads, on the CPU. None if it has no head."""
        with self.faults():
            features = self.readout.embed(self.prepared, self.readout.encode(table))
        return None if features is None else features.cpu()
