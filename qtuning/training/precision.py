"""`unsure.precision`: the confidence below which an answer is `unsure`, fitted on rows that training has not seen."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from qtuning.metrics.answers import confidence
from qtuning.metrics.coverage import Curve, confidence_threshold, rows_needed
from qtuning.models.backbone import Backbone
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.protocols import Readout
from qtuning.readouts.tables import answer_table
from qtuning.tasks.kinds import KINDS, prediction
from qtuning.tasks.labels import truths_of
from qtuning.tasks.twins import twin_keys, without_twins
from qtuning.training.task import Task, distinct

WITH_PROBABILITIES = ("classification", "multilabel")
MAX_ROWS = 4000
UNREACHABLE = 2.0
"""Above every confidence."""


class Threshold(NamedTuple):
    values: dict[str, float]
    """For the snapshot's readout."""
    warnings: tuple[str, ...] = ()


def hold_out(task: Task, precision: float | None) -> tuple[Task, pa.Table | None]:
    """The task to train, and the rows for the threshold: its validation rows, or else a fifth of its training rows.

    Where those are too few to show the precision, nothing is held out.
    """
    if precision is None or task.kind not in WITH_PROBABILITIES:
        return task, None
    if task.validation is not None and len(task.validation):
        unseen = distinct(without_twins(task.validation, task.train)).table
        if len(unseen) >= rows_needed(precision):
            return task, unseen
    held = KINDS[task.kind].test_mask(task.train, twin_keys(task.train))
    weights = None if task.weights is None else np.asarray(task.weights)
    unseen = task.train.filter(pa.array(held if weights is None else held & (weights > 0)))
    if len(set(twin_keys(unseen).tolist())) < rows_needed(precision):
        return task, None
    kept = None if weights is None else weights[~held].tolist()
    return replace(task, train=task.train.filter(pa.array(~held)), weights=kept), distinct(unseen).table


def fit_threshold(
    backbone: Backbone, readout: Readout, prompt: Prompt, task: Task, rows: pa.Table | None, precision: float | None
) -> Threshold:
    """If the rows cannot show the precision, it relies on calibration, and is never below the precision itself."""
    if precision is None:
        return Threshold({})
    setting = f"unsure.precision={precision}"
    if task.kind not in WITH_PROBABILITIES:
        return Threshold({}, (f"{setting} has no effect: the answers of a {task.kind} task have no probability.",))
    needed, judged = rows_needed(precision), []
    if rows is not None:
        rows = rows.take(np.argsort(twin_keys(rows), kind="stable")[:MAX_ROWS])
        answers = zip(answer_table(backbone, readout, backbone.prepare(prompt), rows), truths_of(rows), strict=True)
        judged = [(confidence(one), prediction(one) == truth) for one, truth in answers if not one["unsure"]]
    threshold = precision
    if judged:
        confidences, right = zip(*judged, strict=True)
        if (shown := confidence_threshold(confidences, right, precision)) is not None:
            return Threshold({"min_confidence": shown})
        curve = Curve.of(confidences, right)
        if (place := curve.last_reaching(precision)) is None:
            cause = f"{setting} is not reached on {len(judged):,} unseen rows, even by the most confident answers."
            return Threshold(
                {"min_confidence": UNREACHABLE}, (f"{cause} Every answer is unsure. Lower it, or add rows.",)
            )
        threshold = max(precision, float(curve.confidence[place]) - 1e-6)
    warning = (
        f"There are too few unseen rows to promise {setting}: that takes at least {needed:,} confident answers that "
        f"are all right. Answers with a probability below {threshold:.3f} are unsure. Add rows, or a validation file."
    )
    return Threshold({"min_confidence": threshold}, (warning,))
