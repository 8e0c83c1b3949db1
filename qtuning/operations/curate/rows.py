"""What a task was trained and tested on."""

import pyarrow as pa

from qtuning.operations.versions import rows_of
from qtuning.store.revision import Revision


def split_tables(revision: Revision, task: str) -> list[pa.Table]:
    """Each split that has rows, with its name in a last column. The pool comes last, with nulls for its labels."""
    rows = rows_of(revision, task)
    tables = {split: table for split, table in rows.splits.items() if len(table)} or {"train": rows.train}
    if rows.unlabelled is not None:
        tables["unlabelled"] = pa.concat_tables([rows.train.slice(0, 0), rows.unlabelled], promote_options="default")
    return [table.append_column("split", pa.repeat(split, len(table))) for split, table in tables.items()]
