"""Settings: a change to the stream's is a revision, and a change to the machine's stays in the workspace."""

from collections.abc import Mapping
from typing import Any

from qtuning.errors import DataError, NewerFormatError, SettingError
from qtuning.models.compatibility import resolve_settings
from qtuning.models.presets import first_defaults
from qtuning.operations.commits import Proposal, commit
from qtuning.settings import Settings
from qtuning.settings.keys import changed, differences, flatten, require_scope, split_local
from qtuning.settings.scope import Scope
from qtuning.store.revision import Revision
from qtuning.workspace.workspace import Workspace


def configure(workspace: Workspace, changes: Mapping[str, Any], reason: str | None = None) -> dict[str, Any]:
    """Applies all of the changes or none, and returns every setting."""
    shared, local = split_local(changes)
    require_scope(shared, (Scope.STREAM, Scope.TASK))
    machine = changed(workspace.machine, local)

    def propose(head: Revision) -> Proposal | None:
        settings = settings_with(head, shared)
        before, asked = choices(head), as_asked(shared)
        keys = [*differences(head.state.settings, settings), *(key for key in asked if key not in before)]
        moved = [f"{key}={flatten(settings)[key]}" for key in dict.fromkeys(keys)]
        state = head.state.model_copy(update={"settings": settings, "chosen": before | asked})
        return Proposal("config", state, f"set {', '.join(moved)}") if moved else None

    head = commit(workspace, propose, reason=reason) or workspace.head()
    if local:
        workspace.save(machine)
    return flatten(head.state.settings) | flatten(machine)


def as_asked(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The changes with their values parsed. An `auto` stays `auto`."""
    return {key: value for key, value in flatten(changed(Settings(), changes)).items() if key in changes}


def choices(revision: Revision) -> dict[str, Any]:
    """The settings that someone chose. A stream from before that was recorded tells only where it left its defaults."""
    state = revision.state
    if state.chosen is not None:
        return dict(state.chosen)
    first = revision.earlier(0)
    usual = first_defaults(state.model, first.state.settings, first.entry.format)
    return {key: value for key, value in flatten(state.settings).items() if value != usual[key]}


def settings_with(revision: Revision, changes: Mapping[str, Any]) -> Settings:
    return resolve_settings(revision.state.model, changed(revision.state.settings, changes))


def arrival_settings(revision: Revision, number: int, own: Mapping[str, Any]) -> Settings:
    """For settings that were checked when the arrival was added."""
    try:
        asked = changed(revision.state.settings, own)
    except SettingError as error:  # The release that added it knew them, so it is not the arrival's fault.
        raise NewerFormatError(f"Arrival {number} is from a later release. Upgrade qtuning.") from error
    try:
        return resolve_settings(revision.state.model, asked)
    except SettingError as error:
        raise DataError(f"Its settings do not fit the stream's: {error}") from error
