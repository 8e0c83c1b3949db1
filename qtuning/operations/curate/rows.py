"""What a task was trained and tested on."""

import pyarrow as pa

from qtuning.operations.versions import rows_of
from qtuning.store.revision import Revision


def split_tables(revision: Revision, task: str) -> list[pa.Table]:
    """Each split that has rows, with its name in a last column."""
    splits = rows_of(revision, task).splits.items()
    return [table.append_column("split", pa.repeat(split, len(table))) for split, table in splits if len(table)]
