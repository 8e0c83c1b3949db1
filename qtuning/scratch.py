"""Temporary folders, which may hold users' rows."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder that only its owner can read, and that is deleted when the block ends."""
    with tempfile.TemporaryDirectory(prefix="qtuning-") as folder:
        yield Path(folder)
