"""Runs stored snapshots on stored or fresh rows. Nothing is published."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa

from qtuning.errors import InputError
from qtuning.inference.embedding import embedder_of
from qtuning.inference.responder import Responder
from qtuning.metrics.scores import mean_score
from qtuning.operations.audit.drift import drift_of
from qtuning.operations.audit.fresh_rows import has_truths, labelled_rows, rereadable, text_batches, texts_of
from qtuning.operations.audit.transfer import score_alone
from qtuning.operations.breakdown import breakdown, unpredicted_warning, with_matrix
from qtuning.operations.ingest.job import Progress
from qtuning.operations.recording.folder import Recording, traffic_or
from qtuning.operations.scores import average, backward_transfer, forward_transfer
from qtuning.operations.scoring import basis_warning, score_unseen
from qtuning.operations.versions import rows_of
from qtuning.records import Scores
from qtuning.results import Evaluation, TaskEvaluation
from qtuning.store.revision import Revision
from qtuning.store.schema import Step
from qtuning.tasks.data import TaskData
from qtuning.tasks.kinds import KINDS, prediction
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.twins import without_twins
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
    if fresh and name:
        own = rows_of(revision, name)
        with rereadable(traffic_or(rows, name)) as source:
            if Recording.at(rows) or not (KINDS[own.kind].is_plain or has_truths(own, source, options)):
                return _drift(workspace, revision, name, own, text_batches(own, source, options))
            rows = labelled_rows(own, source, options)
    scored, alone, rounded, untested = [], {}, {}, []
    for task in revision.live if name is None else [revision.task(name)]:
        own = rows_of(revision, task.task)
        table = rows if fresh else own.test
        if not fresh and not len(own.scored):
            untested.append((task, _untested(revision.objects.load(task.step, Step).scores, own)))
            continue
        scored.append((task, score_unseen(workspace.answerer(revision, task.snapshot), table, own.train)))
        if workspace.machine.engine == "onnx-int8":
            unseen = without_twins(table, own.train)
            rounded[task.task] = _score(workspace.responder(revision, task.snapshot), unseen, scored[-1][1].metric)
        if transfer:
            alone[task.task] = score_alone(workspace, revision, task, progress and partial(progress, task.task))
    now = {task.task: scores.measured for task, scores in scored}
    then = {task.task: now[task.task] if task.score is None else task.score for task, _ in scored}
    untuned = {task.task: task.untuned_score for task, _ in scored}
    scored = sorted([*scored, *untested], key=lambda pair: pair[0].arrival)
    return Evaluation(
        revision=revision.number,
        average=average(scores.score for _, scores in scored),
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
            for warning in (basis_warning(scores), unpredicted_warning(scores))
            if warning
        ),
    )


def _untested(logged: Scores, rows: TaskData) -> Scores:
    """The scores of a task with no test row that counts. An earlier release may have scored it on its training rows."""
    if logged.estimated:
        return logged
    return Scores(score=None, metric=logged.metric, rows=0, metrics={}, left_out=len(rows.test))


def _score(responder: Responder, table: pa.Table, metric: str) -> float:
    answers = responder.answer(*texts_of(table))
    return mean_score(table[responder.kind.truth].to_pylist(), [*map(prediction, answers)], metric)


def _drift(workspace: Workspace, revision: Revision, name: str, own: TaskData, texts: Iterable[pa.Table]) -> Evaluation:
    task, embed = revision.task(name), embedder_of(workspace.answering(revision), revision.state.settings)
    drift = drift_of(workspace.responder(revision, task.snapshot), embed, own, texts)
    found = TaskEvaluation(
        score=None,
        metric=revision.objects.load(task.step, Step).scores.metric,
        rows=drift.rows,
        metrics={},
        unsure_share=drift.unsure_share,
        by_label={},
        confusions=[],
        learned_score=task.score,
        drift=drift,
    )
    unknown = dict.fromkeys(("average", "backward_transfer", "forward_transfer"))
    return Evaluation.model_validate({"revision": revision.number, "tasks": {name: found}, **unknown})
