"""A cross-validated score for a task that has no test rows."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import pyarrow as pa

from qtuning.models.backbone import Backbone
from qtuning.models.families import FAMILIES
from qtuning.prompts.snapshot import Snapshot
from qtuning.readouts.registry import load_readout
from qtuning.records import Scores
from qtuning.settings.method import MethodSettings
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.labels import label_counts, label_numbers, only_among
from qtuning.training.task import Task, distinct
from qtuning.training.train import bare_scores, train

FOLDS = 3


def estimated_scores(backbone: Backbone, task: Task, settings: MethodSettings) -> Scores:
    """Each labelled row is scored by a model that was fitted to the other folds. The score is None if none can be.

    The estimate errs low: a fold has no pool and no earlier task, and on an encoder no prompt.
    """
    table, groups, _ = distinct(task.train)
    _, firsts, twins = np.unique(groups, return_index=True, return_inverse=True)
    folds = _folds(label_numbers(table)[firsts])[twins]
    named = [] if task.names is None else task.names["label"].to_pylist()
    found = []
    for fold in range(FOLDS):  # A row can be held out only if the others, or a name, still teach its labels.
        held = (folds == fold) & only_among(table, [*label_counts(table.filter(pa.array(folds != fold))), *named])
        if held.any() and (named or not held.all()):
            rest = replace(task, train=table.filter(pa.array(~held)), validation=None, pool=None, edit=None)
            found.append(_scores(backbone, rest, table.filter(pa.array(held)), settings))
    if not found:
        return Scores(score=None, metric=KINDS[task.kind].metric or settings.generation.metric, rows=0, metrics={})
    rows, metric = [scores.rows for scores in found], found[0].metric
    metrics = {name: fmean([scores.metrics[name] for scores in found], rows) for name in found[0].metrics}
    score = fmean([scores.measured for scores in found], rows)
    return Scores(score=score, metric=metric, rows=sum(rows), metrics=metrics, estimated=True)


def _folds(classes: np.ndarray) -> np.ndarray:
    """Every class gives its first row to the first fold, so that the classes of the remaining rows stay in balance.

    Otherwise a held-out row's class is always the rarest, and so the least likely. Classes of one row take turns.
    """
    order = classes.argsort(kind="stable")
    starts, ends = (np.searchsorted(classes[order], classes, side) for side in ("left", "right"))
    return (order.argsort() - np.where(ends - starts > 1, starts, 0)) % FOLDS


def _scores(backbone: Backbone, task: Task, test: pa.Table, settings: MethodSettings) -> Scores:
    if not FAMILIES[backbone.pin.family].writes:
        return bare_scores(backbone, task, test, settings)
    snapshot = Snapshot.from_bytes(train(backbone, None, task, settings).snapshot)
    readout = load_readout(backbone, task.kind, snapshot.readout, snapshot.readout_tensors)
    return readout.score(backbone.prepare(snapshot.prompt.to(backbone.device)), test)
