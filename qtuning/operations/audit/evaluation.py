"""Runs stored snapshots on stored or fresh rows. Nothing is published."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import pyarrow as pa

from qtuning.errors import InputError
from qtuning.inference.responder import Responder
from qtuning.metrics.answers import prediction
from qtuning.metrics.scores import mean_score
from qtuning.operations.audit.transfer import score_alone
from qtuning.operations.breakdown import breakdown, unpredicted_warning, with_matrix
from qtuning.operations.ingest.job import Progress
from qtuning.operations.scores import average, backward_transfer, forward_transfer
from qtuning.results import Evaluation, TaskEvaluation
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned, Step
from qtuning.tasks.data import from_parquet
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.options import Inherited, ReadOptions
from qtuning.tasks.reader import read_labelled
from qtuning.tasks.report import few_rows_warning
from qtuning.workspace.workspace import Workspace


def evaluate(
    workspace: Workspace,
    revision: Revision,
    name: str | None,
    rows: Any,
    options: ReadOptions,
    transfer: bool = False,
    progress: Progress | None = None,
) -> Evaluation:
    if (fresh := rows is not None) and name is None:
        raise InputError("Fresh rows are scored against one task. Name it.")
    if fresh and transfer:
        raise InputError("--transfer compares on a task's stored test rows. Leave out --input.")
    scored, alone, rounded = [], {}, {}
    for task in revision.live if name is None else [revision.task(name)]:
        table = _fresh_rows(revision, task, rows, options) if fresh else from_parquet(revision.objects.get(task.test))
        scored.append((task, workspace.answerer(revision, task.snapshot).score(table)))
        if workspace.machine.engine == "onnx-int8":
            rounded[task.task] = _score(workspace.responder(revision, task.snapshot), table, scored[-1][1].metric)
        if transfer:
            alone[task.task] = score_alone(workspace, revision, task, progress and partial(progress, task.task))
    now = {task.task: scores.score for task, scores in scored}
    then = {task.task: task.score for task, _ in scored}
    untuned = {task.task: task.untuned_score for task, _ in scored}
    return Evaluation(
        revision=revision.number,
        average=average(now.values()),
        backward_transfer=None if fresh else backward_transfer(then, now),
        forward_transfer=None if fresh else forward_transfer(then, untuned),
        stream_gain=average(now[name] - score for name, score in alone.items()),
        tasks={
            task.task: with_matrix(
                TaskEvaluation(
                    **dict(scores),
                    **dict(breakdown(scores)),
                    learned_score=task.score,
                    alone_score=alone.get(task.task),
                    int8_score=rounded.get(task.task),
                )
            )
            for task, scores in scored
        },
        warnings=tuple(
            f"{task.task}: {warning}"
            for task, scores in scored
            for warning in (few_rows_warning(scores.rows), unpredicted_warning(scores))
            if warning
        ),
    )


def _score(responder: Responder, table: pa.Table, metric: str) -> float:
    texts = (table[name].to_pylist() for name in ("text", "text_pair") if name in table.column_names)
    return mean_score(table[responder.kind.truth].to_pylist(), [*map(prediction, responder.answer(*texts))], metric)


def _fresh_rows(revision: Revision, task: Learned, rows: Any, options: ReadOptions) -> pa.Table:
    """For a task with several labels a row, they are read as lists even if each has one."""
    data = revision.objects.load(task.step, Step).data
    separator = data.label_separator if options.label_separator is None else options.label_separator
    given = asdict(replace(options, label_separator=separator))
    return read_labelled(rows, Inherited(**given, several=KINDS[data.kind].several))
