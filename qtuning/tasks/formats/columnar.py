"""Parquet files and Arrow tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.sheet import Row, Sheet

BATCH_ROWS = 1024


def read_parquet(name: str, path: Path) -> Sheet:
    try:
        metadata, schema = pq.read_metadata(path), pq.read_schema(path)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(name, error) from error
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    limits.check_size(name, size, unpacked=True)

    def batches() -> Iterator[pa.RecordBatch]:
        unpacked = 0
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(BATCH_ROWS):
                unpacked += batch.nbytes  # the footer counts a repeated value only once
                limits.check_size(name, unpacked, unpacked=True)
                yield batch

    return arrow_sheet(name, schema, batches)


def arrow_sheet(name: str, schema: pa.Schema, batches: Callable[[], Iterable[pa.RecordBatch | pa.Table]]) -> Sheet:
    if len(set(schema.names)) < len(schema.names):
        raise DataError(f"{name} has two columns of one name, among {', '.join(schema.names)}. Rename one.")

    def rows() -> Iterator[Row]:
        try:
            yield from enumerate((row for batch in batches() for row in batch.to_pylist()), 1)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise _damaged(name, error) from error

    names: Mapping[str, Sequence[str]] = {}
    if b'"ClassLabel"' in (schema.metadata or {}).get(b"huggingface", b""):
        from datasets import Features

        names = class_names(Features.from_arrow_schema(schema))
    return Sheet(name, schema.names, rows, "row", schema.remove_metadata(), names)


def class_names(features: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    """The names of each `ClassLabel`, or list of them, among the features of a `datasets` table."""
    from datasets import ClassLabel

    items = {column: getattr(feature, "feature", feature) for column, feature in features.items()}
    return {column: feature.names for column, feature in items.items() if isinstance(feature, ClassLabel)}


def _damaged(name: str, error: Exception) -> DataError:
    return DataError(f"{name} is damaged or cut short ({str(error).strip()}). Export it again.")
