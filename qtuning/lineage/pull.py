"""Fetches an arrival's rows through DVC.

It works in a scratch repository with a single .dvc file. So the cost does not grow with history, and it never
meets the lock of a `dvc` command that someone runs in the workspace. DVC's file system streams the rows from the
store into memory: it keeps no copy in any cache, and neither deletes nor changes a file of the store.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from qtuning.atomic import write_whole
from qtuning.errors import StoreUnavailableError
from qtuning.lineage import files
from qtuning.scratch import scratch_folder
from qtuning.store.schema import Data


def pull(store_url: str, data: Data) -> dict[str, bytes]:
    """Returns each split's bytes, checked against the log's SHA-256."""
    from dvc.api import DVCFileSystem
    from dvc.repo import Repo

    with scratch_folder() as root, quiet_dvc():
        # The config is no file, since that syntax cannot hold every path.
        config = caches_in(root) | {"remote": {"qtuning": {"url": store_url}}}
        config["core"] |= {"no_scm": True, "remote": "qtuning"}
        (root / ".dvc").mkdir()
        write_whole(root / "data.dvc", files.pointer(data.splits))
        try:
            with Repo(str(root), config=config) as repo:
                tree = DVCFileSystem(repo)
                return {split: ref.check(tree.read_bytes(f"/{split}")) for split, ref in data.splits.items()}
        except Exception as error:  # DVC lets the errors of every file system through.
            cause = (str(error) or type(error).__name__).splitlines()[0]
            raise StoreUnavailableError(f"DVC could not pull from the store {store_url}: {cause}") from error


def caches_in(folder: Path) -> dict[str, Any]:
    """A DVC config that keeps its caches below `folder`, whatever the user's global config says."""
    return {"core": {"site_cache_dir": str(folder / ".dvc/site")}, "cache": {"dir": str(folder / ".dvc/cache")}}


@contextmanager
def quiet_dvc() -> Iterator[None]:
    """Silences DVC's loggers, and with them its progress bars."""
    with ExitStack() as restore:
        for logger in map(logging.getLogger, ("dvc", "dvc_data", "dvc_objects")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
