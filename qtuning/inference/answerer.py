"""Answers from a stored snapshot. The live queue plays no part, so nothing is ever forgotten."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from torch import Tensor

from qtuning.errors import DataError, InputError, ModelError
from qtuning.learning.metrics import prediction
from qtuning.learning.protocols import Backbone, Example
from qtuning.learning.snapshot import Snapshot
from qtuning.readouts.readout import answer_table, load_readout
from qtuning.records import Answer, Scores, Truth
from qtuning.tasks.kinds import KINDS


class Answerer:
    """One snapshot, ready on its backbone. It never changes, so threads may share it."""

    def __init__(self, backbone: Backbone, snapshot: bytes) -> None:
        stored = Snapshot.from_bytes(snapshot)
        if (stored.commit, stored.attention) != (backbone.pin.commit, backbone.attention):
            raise ModelError(
                f"This snapshot needs model commit {stored.commit[:12]} with attention={stored.attention}, not "
                f"{backbone.pin.commit[:12]} with attention={backbone.attention}. Load its own stream's backbone."
            )
        self.backbone = backbone
        self.kind = KINDS[stored.kind]
        self.paired = stored.paired
        self.readout = load_readout(backbone, stored.kind, stored.readout, stored.readout_tensors)
        self.labels = self.readout.labels
        self.prepared = backbone.prepare(stored.prompt.to(backbone.device))

    def answer(self, texts: Sequence[str], pairs: Sequence[str] | None = None) -> list[Answer]:
        if isinstance(texts, str) or isinstance(pairs, str):
            raise InputError("Give the texts as a list, even a single one.")
        if pairs is not None and len(pairs) != len(texts):
            raise InputError(f"There are {len(texts)} texts and {len(pairs)} second texts. Give one for each.")
        seconds: Sequence[str | None] = [None] * len(texts) if pairs is None else pairs
        return answer_mixed([(self, text, pair) for text, pair in zip(texts, seconds, strict=True)])

    def score(self, table: pa.Table) -> Scores:
        """A label that training never saw counts as a wrong answer."""
        kind = self.kind
        if kind.truth not in table.column_names or not len(table):
            raise DataError(
                f"There are no rows with a {kind.truth.removesuffix('s')} to score this {kind.name} task on. Give some."
            )
        self.check_pairing("text_pair" in table.column_names)
        return self.readout.score(self.prepared, table)

    def answer_table(self, table: pa.Table) -> Iterator[Answer]:
        """Any number of rows, in bounded memory."""
        self.check_pairing("text_pair" in table.column_names)
        return answer_table(self.backbone, self.readout, self.prepared, table)

    def predicted(self, table: pa.Table) -> list[Truth]:
        """Each row's label, labels or output."""
        return list(map(prediction, self.answer_table(table)))

    def embed(self, table: pa.Table) -> Tensor | None:
        """[rows, any] on the CPU: what the task's head reads, if it has one."""
        features = self.readout.embed(self.prepared, self.readout.encode(table))
        return None if features is None else features.cpu()

    def check_pairing(self, paired: bool) -> None:
        if self.paired and not paired:
            raise InputError("This task was learned on pairs of texts. Give a text_pair with each text.")
        if paired and not self.paired:
            raise InputError("This task was learned on single texts. Leave the text_pair out.")

    def _encode(self, rows: Sequence[tuple[str, str | None]]) -> list[Example]:
        for _, pair in rows:
            self.check_pairing(pair is not None)
        names = ("text", "text_pair") if self.paired else ("text",)
        try:
            table = pa.table({name: pa.array([row[i] for row in rows], pa.string()) for i, name in enumerate(names)})
        except UnicodeEncodeError as error:
            raise InputError(f"A text is not valid Unicode ({error.reason}). Send it as UTF-8.") from error
        return self.readout.encode(table)


def answer_mixed(items: Sequence[tuple[Answerer, str, str | None]]) -> list[Answer]:
    """Answers (answerer, text, pair) rows in order. Rows of different tasks on one backbone share forward passes."""
    places: dict[Answerer, list[int]] = {}
    for place, (answerer, _, _) in enumerate(items):
        places.setdefault(answerer, []).append(place)
    backbones = {answerer.backbone for answerer in places}
    if len(backbones) > 1:
        raise ValueError("Rows that share a forward pass must share a backbone.")
    rows = {}
    for answerer, own in places.items():
        examples = answerer._encode([items[place][1:] for place in own])
        for place, example in zip(own, examples, strict=True):
            rows[place] = (answerer.readout, answerer.prepared, example)
    return backbones.pop().answer([rows[place] for place in range(len(items))]) if items else []
