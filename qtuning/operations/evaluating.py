"""Runs stored snapshots on stored or fresh rows. Nothing is published."""

from typing import Any

import pyarrow as pa

from qtuning.operations import transfer
from qtuning.operations.answering import Answerer
from qtuning.operations.scoring import score
from qtuning.operations.workspace import Workspace
from qtuning.records import Scores
from qtuning.results import Evaluation, TaskEvaluation
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned
from qtuning.tasks.checking import few_rows_warning
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.parquet import from_parquet
from qtuning.tasks.reading import read_labelled


def rescore(workspace: Workspace, revision: Revision, snapshot: Ref, rows: Ref | pa.Table) -> Scores:
    table = from_parquet(workspace.store.objects.get(rows)) if isinstance(rows, Ref) else rows
    stored = workspace.store.objects.get(snapshot)
    return score(Answerer(workspace.backbone(revision), stored), table)


def evaluate(workspace: Workspace, revision: Revision, name: str | None) -> Evaluation:
    tasks = revision.live if name is None else [revision.task(name)]
    scored = [(task, rescore(workspace, revision, task.snapshot, task.test)) for task in tasks]
    return _summarise(revision, scored, fresh=False)


def evaluate_fresh(
    workspace: Workspace, revision: Revision, name: str, source: Any, options: ReadOptions
) -> Evaluation:
    task = revision.task(name)
    scores = rescore(workspace, revision, task.snapshot, read_labelled(source, options))
    return _summarise(revision, [(task, scores)], fresh=True)


def _summarise(revision: Revision, scored: list[tuple[Learned, Scores]], *, fresh: bool) -> Evaluation:
    now = {task.task: scores.score for task, scores in scored}
    then = {task.task: task.score for task, _ in scored}
    untuned = {task.task: task.untuned_score for task, _ in scored}
    return Evaluation(
        revision=revision.number,
        average=transfer.average(now.values()),
        backward_transfer=None if fresh else transfer.backward_transfer(then, now),
        forward_transfer=None if fresh else transfer.forward_transfer(then, untuned),
        tasks={task.task: TaskEvaluation(**dict(scores), learned_score=task.score) for task, scores in scored},
        warnings=tuple(f"{task.task}: {few}" for task, scores in scored if (few := few_rows_warning(scores.rows))),
    )
