"""Temporary folders, which may hold users' rows.

A process holds a lock in each of its folders. The system frees the lock when the process dies, however it dies, so a
folder whose lock is free can be removed by anyone.
"""

import fcntl
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NAME = "qtuning-scratch-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder that only its owner can read, and that is deleted when the block ends."""
    root = Path(tempfile.mkdtemp(prefix="qtuning-new-"))
    with (root / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            root = root.rename(root.with_name(f"{_NAME}{uuid.uuid4().hex}"))  # No sweep sees it before it is locked.
            (root / "files").mkdir(0o700)
            yield root / "files"
        finally:
            shutil.rmtree(root, ignore_errors=True)


def remove_abandoned(parent: Path | None = None) -> None:
    """Removes the scratch folders that this user's dead processes left in `parent`, or in the temporary directory."""
    with suppress(OSError):
        for root in list((parent or Path(tempfile.gettempdir())).glob(_NAME + "[0-9a-f]" * 32)):
            with suppress(OSError):  # It is in use, or another process has just removed it.
                if root.lstat().st_uid == os.geteuid() and not root.is_symlink():
                    with (root / "lock").open("w") as lock:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        shutil.rmtree(root)
