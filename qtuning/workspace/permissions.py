"""Closes a new workspace or folder store to the machine's other users. The group's rights follow the umask."""

import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path


def close_to_others(root: Path, folders: Collection[str], also_ours: Collection[str] = ()) -> None:
    """Closes `root` if it holds nothing but `folders` and what `also_ours` names.

    A root that holds anything else, such as a home folder, keeps its mode. `folders` in it are then made and closed.
    """
    if all(path.name in {*folders, *also_ours} for path in root.iterdir()):
        with suppress(PermissionError):  # It belongs to another user.
            close_folder(root)
            return
    for name in folders:
        close_folder(root / name)


def close_folder(folder: Path) -> None:
    """Makes the folder if there is none, and takes away all rights of users outside its group."""
    folder.mkdir(parents=True, exist_ok=True)
    if (mode := stat.S_IMODE(folder.stat().st_mode)) & stat.S_IRWXO:
        folder.chmod(mode & ~stat.S_IRWXO)
