"""Removes a workspace's own copies of what an erasure deleted from the store."""

import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from qtuning.lineage.remote import LOCAL_REMOTE
from qtuning.lineage.view import DATA, STEPS
from qtuning.scratch import remove_abandoned
from qtuning.store.local import read_note, write_note

PREFECT_PASSWORD = "password"
"""The file, in the folder of `watch`'s own Prefect server, that holds its password."""
_TEMPORARY_DIRECTORIES_KEPT = 20


def remove_traces(root: Path, private: Path, erased: Collection[str]) -> None:
    """Removes the caches and the DVC view, which the caller writes again."""
    for folder in (private / "cache", root / LOCAL_REMOTE, root / STEPS, root / DATA):
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
    (private / "view").unlink(missing_ok=True)
    for path in (cache / key for cache in _dvc_caches(root) for key in erased):
        if path.is_file():
            path.unlink(missing_ok=True)
    for home in (private / "prefect").glob("*/"):
        remove_unprotected_runs(home)
    remove_abandoned_scratch(private)


def remove_unprotected_runs(home: Path) -> None:
    """Deletes the database of a Prefect server without a password. qtuning 0.1 made those, and logged rows in them."""
    if not (home / PREFECT_PASSWORD).exists():
        for path in home.glob("prefect.db*"):
            path.unlink(missing_ok=True)


def remove_abandoned_scratch(private: Path) -> None:
    """Deletes the scratch folders of dead processes, in every temporary directory that this workspace was used with.

    A service and a shell often have different ones.
    """
    note, current = private / "scratch", tempfile.gettempdir()
    known = read_note(note) or []
    if current not in known:
        known = [current, *known][:_TEMPORARY_DIRECTORIES_KEPT]
        with suppress(OSError):
            write_note(note, known)
    for parent in known:
        remove_abandoned(Path(parent))


def _dvc_caches(root: Path) -> set[Path]:
    """The view's own cache, and any that DVC's config names for this workspace or for all of the user's."""
    caches = {root / ".dvc/cache"}
    if (root / ".dvc").is_dir() and find_spec("dvc"):  # A server's small install has no DVC.
        from dvc.config import Config, ConfigError

        for folder in (None, str(root / ".dvc")):
            with suppress(ConfigError, KeyError):
                caches.add(Path(Config(folder, validate=False)["cache"]["dir"]))
    return caches
