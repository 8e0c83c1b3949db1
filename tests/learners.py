"""Tiny backbones and short streams on them, for the tests of the method."""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path

from qtuning.models.families import ARCHITECTURES, FAMILIES
from qtuning.models.loader import load_backbone
from qtuning.models.pins import pin_model
from qtuning.operations.ingest.trainer import make_room, train
from qtuning.settings import Machine, Settings
from qtuning.settings.recipes import NEWEST, RECIPES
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


def tiny_settings(backbone, **changes):
    """Three prompts of two rows, and few steps. A change to a group keeps the group's other values."""
    values = {"prompt": {"length": 2}, "prefix": {"length": 3}, "queue": {"size": 3}, "train": {"steps": 3}}
    for key, change in changes.items():
        values[key] = values[key] | change if key in values else change
    return Settings(attention=backbone.attention, **values)


def change_recipe(monkeypatch, **changes):
    """Of the recipe that new streams take, as a later release might."""
    monkeypatch.setitem(RECIPES, NEWEST, replace(RECIPES[NEWEST], **changes))


def learn(backbone, memory=None, table=None, *, name="task", kind="classification", validation=None, **changes):
    """One arrival: De-Q, then training."""
    settings = tiny_settings(backbone, **changes)
    table = tiny_task() if table is None else table
    validation = table.slice(0, 0) if validation is None else validation
    return train(backbone, make_room(memory, settings)[0], name, kind, table, validation, settings)


def learn_stream(backbone, tasks, **changes):
    stream = []
    for number in range(tasks):
        memory = stream[-1].memory if stream else None
        stream.append(learn(backbone, memory, tiny_task(seed=number), name=f"task{number}", **changes))
    return stream
