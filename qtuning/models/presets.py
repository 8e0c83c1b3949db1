"""The defaults that depend on the model and the recipe. They are stored with the stream, like any other setting."""

from collections.abc import Mapping
from typing import Any

from qtuning.errors import SettingError
from qtuning.models.compatibility import resolve_settings
from qtuning.models.families import FAMILIES
from qtuning.models.statement import stated_settings
from qtuning.records import ModelPin
from qtuning.settings import Settings
from qtuning.settings.keys import changed, flatten, scope_of
from qtuning.settings.recipes import RECIPES
from qtuning.settings.scope import Scope


def new_settings(pin: ModelPin, changes: Mapping[str, Any]) -> Settings:
    """For a new stream. One that turns off warm starts has no use for a queue of starts."""
    asked = changed(_as_stated(pin, changes), changes)
    starting = asked.prompt.warm_start is not False and _can_start(pin, asked)
    if changes.get("queue.use", "start" if starting else "attend") == "start":
        asked = changed(changed(asked, _preset(pin, asked)), changes)
    return resolve_settings(pin, asked)


def changed_settings(pin: ModelPin, settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """For a stream that exists. Another recipe may bring another use of the queue, and with it the defaults of that
    use, for each setting that can change and is still at the default of the other.
    """
    asked = changed(settings, changes)
    # An encoder that attends has warm starts beside its queue, and keeps both.
    writes, started = FAMILIES[pin.family].writes, asked.queue.use == "start"
    if asked.recipe != settings.recipe and (starting := (writes or started) and _can_start(pin, asked)) != started:
        preset = _preset(pin, asked if starting else settings)
        plain = flatten(Settings()) | {"prompt.warm_start": not writes}
        old, new = (plain, preset) if starting else (preset, plain)
        now = flatten(asked)
        movable = (key for key in preset if key == "queue.use" or scope_of(key) is not Scope.INIT)
        asked = changed(asked, {key: new[key] for key in movable if now[key] == old[key] and key not in changes})
    return resolve_settings(pin, asked)


def _preset(pin: ModelPin, settings: Settings) -> Mapping[str, Any]:
    tuning = RECIPES[settings.recipe].starting.get(pin.family)
    return tuning.settings if tuning else {}


def _as_stated(pin: ModelPin, changes: Mapping[str, Any]) -> Settings:
    stated = {} if FAMILIES[pin.family].writes else stated_settings(pin)
    try:
        return changed(Settings(), {key: value for key, value in stated.items() if key not in changes})
    except SettingError as error:
        raise SettingError(f"{pin.id} states what qtuning cannot do: {error} Choose with --set.") from error


def _can_start(pin: ModelPin, settings: Settings) -> bool:
    """Most of what a start hands on is in its depth offsets, and the rates for starts rely on them."""
    attending = changed(settings, {"queue.use": "attend", "prompt.warm_start": "auto"})
    return pin.family in RECIPES[settings.recipe].starting and bool(resolve_settings(pin, attending).prompt.depth)
