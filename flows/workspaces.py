"""Workspaces for runs that are given only a store's URL."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qtuning.operations.workspace import Workspace
from qtuning.settings import Machine
from qtuning.settings.keys import changed


@contextmanager
def scratch_workspace(store: str, machine: Mapping[str, Any] | None = None) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="qtuning-") as folder:
        yield Workspace(Path(folder), store, changed(Machine(), machine or {}))
