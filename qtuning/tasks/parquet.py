"""How task data is stored, and the hash that tells whether two tasks have the same rows."""

import hashlib
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from qtuning.tasks.data import TaskData


def to_parquet(table: pa.Table) -> bytes:
    """Equal tables give equal bytes under one version of pyarrow, however they are chunked."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema.remove_metadata(), compression="zstd") as writer:
        for start in range(0, len(table), 16_384):
            writer.write_table(table.slice(start, 16_384).combine_chunks())
    return bytes(sink.getvalue())


def from_parquet(source: Path | str | bytes) -> pa.Table:
    with pq.ParquetFile(pa.BufferReader(source) if isinstance(source, bytes) else source) as file:
        return file.read()


def digest(data: TaskData) -> str:
    """SHA-256 of the rows of each split, in order. Their origin and file format do not count."""
    content = hashlib.sha256()
    for split, table in data.splits.items():
        content.update(json.dumps([split, table.column_names, len(table)]).encode())
        for column in table.columns:
            for start in range(0, len(column), 4096):
                content.update(json.dumps(column.slice(start, 4096).to_pylist()).encode())
    return content.hexdigest()
