"""Says how a task reads, without storing it."""

from functools import partial
from typing import Any

from qtuning.errors import ModelError
from qtuning.models.compatibility import check_kind, count_cut
from qtuning.models.families import FAMILIES
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.tokens.unknown import unreadable_share
from qtuning.records import ModelPin
from qtuning.settings import Settings
from qtuning.store.schema import State
from qtuning.tasks.data import TaskData
from qtuning.tasks.labels import labels_of
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.reader import read_task
from qtuning.tasks.report import TaskReport, check_task

NOTABLY_UNREADABLE = 0.05


def check(state: State | None, source: Any, options: ReadOptions) -> TaskReport:
    """With a stream's model and settings, or else the defaults. A model's objection is only a warning here."""
    settings = state.settings if state else Settings()
    task = read_task(source, options, seed=settings.seed)
    try:
        if state:
            check_task_fits(state.model, task)
        return check_for_model(task, state.model if state else pin_model(DEFAULT_MODEL), settings)
    except ModelError as error:
        report = check_task(task)
        return report.model_copy(update={"warnings": (*report.warnings, f"Text lengths were not checked. {error}")})


def check_task_fits(pin: ModelPin, task: TaskData) -> None:
    check_kind(pin, task.kind)
    if FAMILIES[pin.family].writes and (named := sorted({*task.labels} - {*labels_of(task.train)})):
        raise ModelError(
            f"{pin.id} learns a label only from its rows, and {named[0]!r} has none. Label some, or learn the task in "
            f"a stream on an encoder, such as the default model, {DEFAULT_MODEL}."
        )


def check_for_model(task: TaskData, pin: ModelPin, settings: Settings) -> TaskReport:
    report = check_task(task, partial(count_cut, pin, settings))
    if (share := unreadable_share(pin, task.train)) < NOTABLY_UNREADABLE:
        return report
    warning = (
        f"{pin.id} cannot read {share:.0%} of the training rows: most of their characters are unknown to its "
        f"tokenizer. Start a stream on a multilingual model, such as {FAMILIES[pin.family].multilingual}."
    )
    return report.model_copy(update={"warnings": (*report.warnings, warning)})
