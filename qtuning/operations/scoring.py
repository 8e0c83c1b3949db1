"""Scores a snapshot on rows that it has not seen. Every published score comes from here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.operations.versions import rows_of
from qtuning.records import Scores
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned
from qtuning.tasks.twins import without_twins
from qtuning.workspace.workspace import Workspace

if TYPE_CHECKING:
    from qtuning.inference.answerer import Answerer


def score_unseen(answerer: Answerer, table: pa.Table, train: pa.Table) -> Scores:
    """The scores on the rows of `table` that have no twin in `train`, with the count of those that have one."""
    unseen = without_twins(table, train)
    if len(table) and not len(unseen):
        raise DataError(f"The task trained on all {len(table):,} of these rows, so they cannot score it. Give others.")
    return answerer.score(unseen).model_copy(update={"left_out": len(table) - len(unseen)})


def rescore(workspace: Workspace, revision: Revision, tasks: Iterable[Learned]) -> dict[str, float]:
    """Runs live tasks on their test rows again. An earlier release may have left one with none that counts."""
    tables = ((task, rows_of(revision, task.task).scored) for task in tasks)
    return {
        task.task: workspace.answerer(revision, task.snapshot).score(rows).score for task, rows in tables if len(rows)
    }
