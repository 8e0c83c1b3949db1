"""The DVC remote: a copy of the objects that the pipeline names, so that no DVC command can alter the store's own."""

import os
import re
import shutil
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from qtuning.atomic import write_whole
from qtuning.errors import StoreError, StoreUnavailableError
from qtuning.store.backend import Backend
from qtuning.store.layout import DVC_REMOTE

LOCAL_REMOTE = ".qtuning/remote"
"""The remote of a workspace that may not write to the store, if the store's remote lacks files."""


def copy_in_store(backend: Backend, keys: Collection[str]) -> bool:
    """Copies these objects into the store's remote. Returns False if the store refuses, as it does to an auditor."""
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda key: backend.duplicate(key, DVC_REMOTE + key), keys))
    except StoreUnavailableError:
        raise
    except StoreError:
        return False
    return True


def fill_remote(root: Path, backend: Backend, keys: Collection[str]) -> None:
    """Makes the workspace's remote hold these objects. It lists the remote, so it restores what `dvc gc` took."""
    present = {key.removeprefix(DVC_REMOTE) for key in backend.keys(DVC_REMOTE)}
    local = root / LOCAL_REMOTE
    if copy_in_store(backend, set(keys) - present):
        configure(root, f"{backend.url}/{DVC_REMOTE}".rstrip("/"))
        shutil.rmtree(local, ignore_errors=True)
        return
    for key in keys:
        if not (local / key).exists() and (data := backend.read(key)) is not None:
            write_whole(local / key, data)
    configure(root, str(local))


def configure(root: Path, url: str) -> None:
    """Points .dvc/config at the remote, and keeps what the user has added to that file, such as a profile."""
    from configobj import ConfigObj, ConfigObjError

    path = root / ".dvc/config"
    before = path.read_bytes() if path.exists() else b""
    try:
        config = ConfigObj(before.decode().splitlines(), interpolation=False)
    except (ConfigObjError, UnicodeDecodeError):  # DVC cannot read it either, and tells the user why.
        return
    config.setdefault("core", {"no_scm": True, "remote": "store", "check_update": False})
    # Otherwise a cache.dir in DVC's global config would receive the rows, where no erasure finds them.
    config.setdefault("cache", {}).setdefault("dir", "cache")
    config.setdefault('remote "store"', {"verify": True})["url"] = _spelled_for_dvc(path.parent, url)
    if (after := "\n".join([*config.write(), ""]).encode()) != before:
        write_whole(path, after)


def _spelled_for_dvc(folder: Path, url: str) -> str:
    """A path that DVC or its config file would misread is reached through a link in `folder`."""
    if not Path(url).is_absolute():
        return url
    path, link = os.path.relpath(url, folder) if Path(url).is_relative_to(folder.parent) else url, folder / "store"
    if not re.search(r"[{}%\"'\n\r]", path):
        return path
    if not link.is_symlink() or link.readlink() != Path(path):
        folder.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(path)
    return link.name
