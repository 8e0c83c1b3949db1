"""Fetches an arrival's rows through DVC.

It works in a scratch repository with a single .dvc file. So the cost does not grow with history, and it never
meets the lock of a `dvc` command that someone runs in the workspace.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from qtuning.atomic import write_whole
from qtuning.errors import StoreUnavailableError
from qtuning.lineage import files
from qtuning.scratch import scratch_folder
from qtuning.store.schema import Data


def pull(store_url: str, data: Data) -> dict[str, bytes]:
    """Each split's bytes, checked against the log's SHA-256."""
    from dvc.repo import Repo

    with scratch_folder() as root, quiet_dvc():
        # Not as a file, whose syntax cannot hold every path.
        config = {
            "core": {**files.CORE, "site_cache_dir": str(root / ".dvc/site")},
            "remote": {"store": {"url": store_url}},
        }
        (root / ".dvc").mkdir()
        write_whole(root / "data.dvc", files.pointer(data.splits))
        try:
            with Repo(str(root), config=config) as repo:
                repo.pull([str(root / "data.dvc")])
            return {split: ref.check((root / split).read_bytes()) for split, ref in data.splits.items()}
        except Exception as error:  # DVC lets the errors of every file system through.
            cause = (str(error) or type(error).__name__).splitlines()[0]
            raise StoreUnavailableError(f"DVC could not pull from the store {store_url}: {cause}") from error


@contextmanager
def quiet_dvc() -> Iterator[None]:
    """DVC's progress bars follow the level of its loggers. One takes a path for a format string, so it gets none."""
    from dvc_data.hashfile import _progress

    with ExitStack() as restore:
        start = _progress.QueryingProgress.__init__
        restore.enter_context(
            patch.object(
                _progress.QueryingProgress,
                "__init__",
                lambda bar, *given, name=None, **more: start(bar, *given, **more),
            )
        )
        for logger in map(logging.getLogger, ("dvc", "dvc_data", "dvc_objects")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
