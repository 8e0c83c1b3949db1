"""The defaults that depend on the model. They are stored with the stream, like any other setting."""

from collections.abc import Mapping
from typing import Any

from qtuning.errors import SettingError
from qtuning.models.compatibility import resolve_settings
from qtuning.models.families import FAMILIES
from qtuning.models.statement import UnknownPrefixError, stated_settings
from qtuning.records import ModelPin
from qtuning.settings import Settings
from qtuning.settings.keys import changed, flatten

ATTENDING = {"queue.use": "attend", "prefix.length": 10, "queue.aggregation": True, "retention.weight": 0.01}
"""The parts of the paper's method that a stream has no use for under `queue.use=start`."""
STARTING_TO_WRITE = {"prompt.length": 40, "train.batch_size": 8}
"""On a generative model, a longer prompt transfers more, and smaller batches learn more for the same work."""


def new_settings(pin: ModelPin, changes: Mapping[str, Any]) -> Settings:
    """The settings of a new stream: the model's defaults with the user's changes."""
    stated = _as_stated(pin, changes)
    asked = changed(stated, changes)
    if asked.queue.use == "attend" or ("queue.use" not in changes and not _gains_from_starts(pin, asked)):
        preset: Mapping[str, Any] = ATTENDING
    else:
        preset = STARTING_TO_WRITE if FAMILIES[pin.family].writes else {}
    return resolve_settings(pin, changed(stated, {**preset, **changes}))


def first_defaults(pin: ModelPin, first: Settings, store_format: int) -> dict[str, Any]:
    """By key, the defaults that a stream got when it started with the settings `first`, in a store of that format."""
    try:
        given = flatten(new_settings(pin, {"queue.use": first.queue.use}))
    except UnknownPrefixError:  # Such a model got no prefix, before `init` asked for one.
        given = flatten(new_settings(pin, {"queue.use": first.queue.use, "encoder.text_prefix": ""}))
    if first.queue.use == "attend" and store_format < 3:  # An encoder had warm starts then, even so.
        given["prompt.warm_start"] = not FAMILIES[pin.family].writes
    if store_format < 3:
        given["evaluation.budget"] = 2000
    if first.recipe == 2 or store_format >= 3:  # Before that, every stream attended.
        given["queue.use"] = Settings().queue.use
    return given


def _as_stated(pin: ModelPin, changes: Mapping[str, Any]) -> Settings:
    stated = {} if FAMILIES[pin.family].writes else stated_settings(pin, changes)
    try:
        return changed(Settings(), stated)
    except SettingError as error:
        raise SettingError(f"{pin.id} states what qtuning cannot do: {error} Choose with --set.") from error


def _gains_from_starts(pin: ModelPin, settings: Settings) -> bool:
    """Most of what a start transfers is in its depth offsets, and the learning rates for starts rely on them."""
    attending = changed(settings, {"queue.use": "attend", "prompt.warm_start": "auto"})
    return settings.prompt.warm_start is not False and bool(resolve_settings(pin, attending).prompt.depth)
