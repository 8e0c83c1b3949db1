"""Tiny backbones and short streams on them, for the tests of the method."""

import functools
import tempfile
from pathlib import Path

from qtuning.models.families import ARCHITECTURES, FAMILIES
from qtuning.models.loader import load_backbone
from qtuning.models.pins import pin_model
from qtuning.models.presets import new_settings
from qtuning.readouts.registry import new_learner
from qtuning.settings import Machine, Settings
from qtuning.tasks.kinds import kind_of
from qtuning.training.queue_use import make_room
from qtuning.training.sampler import Sampler
from qtuning.training.task import Task, distinct
from qtuning.training.train import train
from tests.tiny import CONFIGS, tiny_model, tiny_task

MODELS = [(family, mode) for family in CONFIGS for mode in FAMILIES[ARCHITECTURES[family]].attention]
"""Every tiny architecture in each of its attention modes."""

_FOLDER = tempfile.TemporaryDirectory(prefix="qtuning-tiny-")


@functools.cache
def tiny_pin(family="bert"):
    return pin_model(str(tiny_model(Path(_FOLDER.name) / family, family)))


@functools.cache
def tiny_backbone(family="bert", attention="isolated", device="cpu"):
    return load_backbone(tiny_pin(family), Settings(attention=attention), Machine(device=device))


ATTEND = {"queue": {"use": "attend"}, "prefix": {"length": 3}}
"""The changes for a stream that attends to its queue."""


def tiny_settings(backbone, **changes):
    """A new stream's, with three prompts of two tokens and few steps. A group's changes are given as a dict."""
    values = {"attention": backbone.attention, "prompt.length": 2, "queue.size": 3, "train.steps": 3}
    for key, change in changes.items():
        values |= {f"{key}.{name}": one for name, one in change.items()} if isinstance(change, dict) else {key: change}
    return new_settings(backbone.pin, values)


def learner_for(backbone, table, **changes):
    """A learner, and its sample of the table."""
    learner = new_learner(backbone, kind_of(table.column_names).name, table, tiny_settings(backbone, **changes))
    return learner, Sampler(distinct(table), learner.encode).sample


def learn(
    backbone, memory=None, table=None, *, name="task", kind="classification", validation=None, weights=None, **changes
):
    """One arrival: De-Q, then training."""
    settings = tiny_settings(backbone, **changes)
    task = Task(name, kind, tiny_task() if table is None else table, validation, weights=weights)
    return train(backbone, make_room(memory, settings)[0], task, settings)


def learn_stream(backbone, tasks, **changes):
    stream = []
    for number in range(tasks):
        memory = stream[-1].memory if stream else None
        stream.append(learn(backbone, memory, tiny_task(seed=number), name=f"task{number}", **changes))
    return stream
