"""Scores a snapshot on rows that it has not seen. Every published score comes from here."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import pyarrow as pa

from qtuning.errors import DataError, SettingError
from qtuning.inference.responder import Responder
from qtuning.metrics.scores import mean_score
from qtuning.operations.versions import rows_of
from qtuning.records import Scores
from qtuning.settings.method import MethodSettings
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned, Step
from qtuning.tasks.data import TaskData
from qtuning.tasks.kinds import prediction
from qtuning.tasks.report import few_rows_warning
from qtuning.tasks.twins import without_twins
from qtuning.workspace.workspace import Workspace

if TYPE_CHECKING:
    from qtuning.inference.answerer import Answerer

ONNX_ROWS = 500
"""From this many rows on, loading a second engine pays for itself."""


def score_unseen(answerer: Answerer, table: pa.Table, train: pa.Table) -> Scores:
    """The scores on the rows of `table` that have no twin in `train`, with the count of those that have one."""
    unseen = without_twins(table, train)
    if len(table) and not len(unseen):
        raise DataError(f"The task trained on all {len(table):,} of these rows, so they cannot score it. Give others.")
    return answerer.score(unseen).model_copy(update={"left_out": len(table) - len(unseen)})


def score_version(answerer: Answerer, rows: TaskData, settings: MethodSettings) -> Scores:
    """A new version's scores: on its test rows, or by cross-validation if none of those counts."""
    from qtuning.training.estimate import estimated_scores
    from qtuning.training.task import Task

    if len(rows.scored):
        return score_unseen(answerer, rows.test, rows.train)
    left_out = len(rows.test) - len(without_twins(rows.test, rows.train))
    return estimated_scores(answerer.backbone, Task.of("", rows), settings).model_copy(update={"left_out": left_out})


def basis_warning(scores: Scores) -> str | None:
    """What to say beside a score that does not rest on enough test rows."""
    if scores.score is None:
        return (
            "It has no score, since it has no labelled row to test on. Append some, such as those that `review` lists."
        )
    if scores.estimated:
        return f"It has no test rows yet, so its score is a cross-validated estimate from its {scores.rows:,} rows."
    return few_rows_warning(scores.rows)


def rescore(workspace: Workspace, revision: Revision, tasks: Iterable[Learned]) -> dict[str, float]:
    """Runs those of the live tasks that have test rows on them again.

    Many rows go through ONNX Runtime, which is faster. Only where that does not confirm a task's score does torch run.
    """
    tasks, scores = list(tasks), {}
    quick = sum(task.test_rows for task in tasks) >= ONNX_ROWS and _answers_in_onnx(workspace, revision)
    for task in tasks:
        if not len(rows := rows_of(revision, task.task).scored):
            continue
        if quick and task.score is not None and _is_confirmed(workspace, revision, task, rows):
            scores[task.task] = task.score
        else:
            scores[task.task] = workspace.answerer(revision, task.snapshot).score(rows).measured
    return scores


def score_answers(responder: Responder, table: pa.Table, metric: str) -> float:
    """The score of a task's answers on any engine."""
    texts = (table[name].to_pylist() for name in ("text", "text_pair") if name in table.column_names)
    return mean_score(table[responder.kind.truth].to_pylist(), [*map(prediction, responder.answer(*texts))], metric)


def _answers_in_onnx(workspace: Workspace, revision: Revision) -> bool:
    with suppress(SettingError):  # A setting that is wrong for answering must not stop the learning.
        return workspace.machine.engine in ("auto", "onnx") and workspace.answering(revision).name == "onnx"
    return False


def _is_confirmed(workspace: Workspace, revision: Revision, task: Learned, rows: pa.Table) -> bool:
    metric = revision.objects.load(task.step, Step).scores.metric
    return math.isclose(score_answers(workspace.responder(revision, task.snapshot), rows, metric), task.score or 0)
