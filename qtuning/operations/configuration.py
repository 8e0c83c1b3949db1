"""Settings: a change to the stream's is a revision, and a change to the machine's stays in the workspace."""

from collections.abc import Mapping
from typing import Any

from qtuning.errors import DataError, NewerFormatError, SettingError
from qtuning.models.compatibility import resolve_settings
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
        moved = [f"{key}={after}" for key, (_, after) in differences(head.state.settings, settings).items()]
        state = head.state.model_copy(update={"settings": settings})
        return Proposal("config", state, f"set {', '.join(moved)}") if moved else None

    head = commit(workspace, propose, reason=reason) or workspace.head()
    if local:
        workspace.save(machine)
    return flatten(head.state.settings) | flatten(machine)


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
