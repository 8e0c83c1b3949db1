"""Parquet files and Arrow tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.sheet import Row, Sheet

BATCH_ROWS, BATCH_BYTES = 1024, 32 * 1024**2
_VALUE_BYTES = 4
_DELTAS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def read_parquet(name: str, path: Path) -> Sheet:
    try:
        metadata, schema = pq.read_metadata(path), pq.read_schema(path)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(name, error) from error
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    limits.check_size(name, size, unpacked=True)

    try:
        batch_rows = _safe_batch_rows(name, path, metadata)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(name, error) from error

    def batches() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path) as file:
            yield from file.iter_batches(batch_rows)

    return arrow_sheet(name, schema, batches)


def _safe_batch_rows(name: str, path: Path, metadata: pq.FileMetaData) -> int:
    """Checks the decoded size against the limit, and returns how many rows can be decoded at a time.

    The footer's sizes do not suffice, because they count a repeated value only once.
    """
    chunks = [
        metadata.row_group(g).column(c) for g in range(metadata.num_row_groups) for c in range(metadata.num_columns)
    ]
    limits.check_size(name, sum(chunk.num_values for chunk in chunks) * _VALUE_BYTES, unpacked=True)
    # Arrow cannot keep these packed. No value is longer than its chunk.
    loose = [c for c in chunks if _DELTAS & {*c.encodings} or c.physical_type == "FIXED_LEN_BYTE_ARRAY"]
    packed = {c.path_in_schema for c in chunks if c.physical_type == "BYTE_ARRAY"} - {c.path_in_schema for c in loose}
    total, widest = 0, 1
    with pq.ParquetFile(path, read_dictionary=sorted(packed)) as file:
        for batch in file.iter_batches(_rows_of(max((c.total_uncompressed_size for c in loose), default=1))):
            size = sum(map(_decoded_bytes, batch.columns))
            total, widest = total + size, max(widest, size // len(batch))
            limits.check_size(name, total, unpacked=True)
    return _rows_of(widest)


def _rows_of(row_bytes: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_BYTES // row_bytes))


def _decoded_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray) and array.type.value_type in _TEXT_TYPES:
        return (pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0) + _VALUE_BYTES * len(array)
    if isinstance(array, pa.StructArray):
        return sum(map(_decoded_bytes, array.flatten()))
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _decoded_bytes(array.values)
    return int(array.nbytes)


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
