"""New streams, and new workspaces for old ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qtuning.errors import InputError, StoreError
from qtuning.models.pins import pin_model
from qtuning.models.presets import new_settings
from qtuning.operations.commits import Proposal, append
from qtuning.operations.configuration import as_asked
from qtuning.settings import Machine, Settings
from qtuning.settings.keys import changed, split_local
from qtuning.store.backend import open_backend
from qtuning.store.folder import Folder
from qtuning.store.layout import FOLDERS
from qtuning.store.schema import State
from qtuning.workspace.config import CONFIG
from qtuning.workspace.permissions import close_to_others
from qtuning.workspace.workspace import Workspace

_FOLDERS = (".qtuning", ".dvc", "lineage")
_FILES = (CONFIG, ".dvcignore", "dvc.yaml", "dvc.lock")


def init(folder: Path, model: str, store: str | None, changes: Mapping[str, Any]) -> Workspace:
    shared, local = split_local(changes)
    changed(Settings(), shared)  # A bad one is refused before the model is fetched.
    workspace = _new_workspace(folder, open_backend(store).url if store else "store", changed(Machine(), local))
    if workspace.store.log.last(-1) >= 0:
        raise _taken(workspace)
    pin = pin_model(model)
    state = State(model=pin, settings=new_settings(pin, shared), chosen=as_asked(shared))
    return _start(workspace, Proposal("init", state, f"started a stream on {pin.id}"), None)


def start_once(folder: Path, store: str | None, machine: Machine, first: Proposal, reason: str | None) -> Workspace:
    """Takes up the stream of a run that died between its first entry and the workspace's config."""
    workspace = Workspace(folder, open_backend(store).url if store else "store", machine)
    if workspace.store.log.last(-1) == 0 and workspace.store.revision(0).state == first.state:
        return _finish(workspace)
    return _start(_new_workspace(folder, workspace.location, machine), first, reason)


def _start(workspace: Workspace, first: Proposal, reason: str | None) -> Workspace:
    if workspace.store.log.last(-1) >= 0:
        raise _taken(workspace)
    _require_conditional_writes(workspace)
    if isinstance(backend := workspace.store.backend, Folder):
        close_to_others(backend.root, FOLDERS)
    if not append(workspace, None, first, reason=reason):
        raise _taken(workspace)
    return _finish(workspace)


def _finish(workspace: Workspace) -> Workspace:
    """Closes the folder to other users, and writes the config that makes it a workspace."""
    workspace.root.mkdir(parents=True, exist_ok=True)
    close_to_others(workspace.root, _FOLDERS, (*_FILES, "store"))
    workspace.save(workspace.machine)
    return workspace


def _taken(workspace: Workspace) -> InputError:
    return InputError(f"The store {workspace.store.url} already holds a stream. Use `qtuning clone`, or another store.")


def clone(url: str, folder: Path) -> Workspace:
    """Makes a workspace for a store. It needs only a log there, so that a damaged store can be cloned and verified."""
    workspace = _new_workspace(folder, open_backend(url).url, Machine())
    if not any(workspace.store.backend.exists(workspace.store.log.key(number)) for number in (0, 1)):
        workspace.store.last_entry()
    return _finish(workspace)


def _new_workspace(folder: Path, location: str, machine: Machine) -> Workspace:
    folder = folder.expanduser()
    for path in (str(folder.resolve()), location):
        if path.encode(errors="replace").decode() != path:
            raise InputError(f"{path!r} is not UTF-8, so the log could not name it. Choose another folder.")
    if folder.is_file():
        raise InputError(f"{folder} is a file. Choose a folder for the workspace.")
    for name in (*_FILES, *_FOLDERS):
        # An init that failed half-way leaves only caches, and may run again.
        if (folder / name).exists() and (name != ".qtuning" or (folder / name / "head").exists()):
            raise InputError(
                f"{folder} already has a {name}, which a workspace would overwrite. Choose another folder."
            )
    return Workspace(folder, location, machine)


def _require_conditional_writes(workspace: Workspace) -> None:
    probe = b"This object tested that the store refuses to overwrite.\n"
    if workspace.store.backend.create(workspace.store.objects.put(probe).key, probe):
        raise StoreError(
            f"The server of {workspace.store.url} ignores If-None-Match, so two writers could overwrite each other. "
            "Upgrade it, or choose another store."
        )
