"""A workspace's own copies of what an erasure deleted from the store."""

import shutil
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from qtuning.errors import QTuningError

_PREFECT = (
    *(f"DELETE FROM {table}" for table in ("log", "artifact_collection", "event_resources", "events", "artifact")),
    *(f"UPDATE {table} SET message = NULL, data = NULL" for table in ("flow_run_state", "task_run_state")),
)
"""All that `watch` tells its own Prefect server and that may quote a row. The runs themselves stay."""


def remove_traces(root: Path, private: Path, erased: Iterable[str]) -> None:
    """It removes the DVC view too, which the caller writes again."""
    for folder in (private / "cache", root / "lineage"):
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
    for path in (private / "view", *(root / ".dvc/cache" / key for key in erased)):
        path.unlink(missing_ok=True)
    for path in (private / "prefect").glob("*/prefect.db"):
        _scrub(path)


def _scrub(path: Path) -> None:
    """In place, since the server may be running."""
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            for statement in (*_PREFECT, "VACUUM"):
                database.execute(statement)
            (busy, *_) = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if busy:
                raise sqlite3.OperationalError("it is busy")
    except sqlite3.Error as error:
        raise QTuningError(f"{path} may hold erased text ({error}). Stop `watch`, and delete its folder.") from error
