"""A task's rows, how they are stored, and the hash that tells whether two tasks have the same rows."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from qtuning.records import TaskKind
from qtuning.tasks.label_names import descriptions_in
from qtuning.tasks.labels import labels_of
from qtuning.tasks.twins import without_twins

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class TaskData:
    """A task's three splits. Each has `text`, perhaps `text_pair`, and `label`, `labels` or `target` by its kind."""

    kind: TaskKind
    train: pa.Table
    validation: pa.Table
    """The validation rows, which are empty unless the user gave some."""
    test: pa.Table
    columns: Mapping[str, str] = field(default_factory=dict)
    """The source's column for each role."""
    turned_off: tuple[str, ...] = ()
    """The roles that the user turned off with an empty option, such as --text-pair ''."""
    label_separator: str | None = None
    encoding: str | None = None
    """The encoding that the user named for the task's files, if any."""
    skipped: int = 0
    origin: str = ""
    revision: str | None = None
    """The commit of a Hub dataset, or the version of an S3 object."""
    notes: tuple[str, ...] = ()
    """What the reader decided or left out, for the user to confirm. They may quote rows."""
    unlabelled: pa.Table | None = None
    """The pool: texts with no label."""
    names: pa.Table | None = None
    """The labels that were given by name, as `label_names.py` keeps them."""
    own_test: bool = True
    """Whether the user gave the test split. If not, it was taken from the training rows."""
    filling: bool = False
    """Whether the task began too small for a test split, so that some of its new rows go there."""

    @property
    def labels(self) -> list[str]:
        """The labels of the training rows and those that were given by name, sorted."""
        return sorted({*labels_of(self.train), *descriptions_in(self.names)})

    @property
    def scored(self) -> pa.Table:
        """The test rows that count in a score, which are those with no twin in training.

        While the test split is filling, none counts until there are as many as labels.
        """
        unseen = without_twins(self.test, self.train)
        return unseen.slice(0, 0) if self.filling and len(unseen) < len(self.labels) else unseen

    @property
    def takes_names(self) -> bool:
        """Whether a label's name can stand for its rows, as it can for single texts with one label each."""
        return self.train.column_names == ["text", "label"]

    @property
    def size(self) -> int:
        """The number of labelled rows."""
        return sum(map(len, self.splits.values()))

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(table) for name, table in self.tables.items() if name != "names"}

    @property
    def tables(self) -> dict[str, pa.Table]:
        """All that is stored: the splits, and the pool and the names if there are any."""
        extras = {"unlabelled": self.unlabelled, "names": self.names}
        return self.splits | {name: table for name, table in extras.items() if table is not None and len(table)}

    @property
    def splits(self) -> dict[str, pa.Table]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


def to_parquet(table: pa.Table) -> bytes:
    """Writes a table as Parquet. Under one version of pyarrow, equal tables give equal bytes however chunked."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema.remove_metadata(), compression="zstd") as writer:
        for start in range(0, len(table), 16_384):
            writer.write_table(table.slice(start, 16_384).combine_chunks())
    return bytes(sink.getvalue())


def from_parquet(data: bytes) -> pa.Table:
    with pq.ParquetFile(pa.BufferReader(data)) as file:
        return file.read()


def digest(data: TaskData) -> str:
    """SHA-256 of the rows of each split, in order. Their origin and file format do not count."""
    content = hashlib.sha256()
    for split, table in data.tables.items():
        content.update(json.dumps([split, table.column_names, len(table)]).encode())
        for column in table.columns:
            for start in range(0, len(column), 4096):
                content.update(json.dumps(column.slice(start, 4096).to_pylist()).encode())
    return content.hexdigest()
