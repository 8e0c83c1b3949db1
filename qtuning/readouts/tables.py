"""Runs a readout over a table of any size, in bounded memory."""

from collections.abc import Iterator

import pyarrow as pa

from qtuning.models.backbone import Backbone, Prepared
from qtuning.readouts.protocols import Example, Readout
from qtuning.records import Answer

_CHUNK_ROWS = 2048


def encoded_chunks(readout: Readout, table: pa.Table) -> Iterator[list[Example]]:
    return (readout.encode(table.slice(start, _CHUNK_ROWS)) for start in range(0, len(table), _CHUNK_ROWS))


def answer_table(backbone: Backbone, readout: Readout, prepared: Prepared, table: pa.Table) -> Iterator[Answer]:
    for examples in encoded_chunks(readout, table):
        yield from backbone.answer([(readout, prepared, example) for example in examples])
