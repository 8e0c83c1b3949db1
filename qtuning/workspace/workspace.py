"""A workspace: a folder that points at a store, and holds this machine's settings, cache and loaded model."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtuning.errors import DamagedStoreError, NotFoundError, SettingError, StoreError
from qtuning.lineage.view import is_outdated, write_view
from qtuning.scratch import remove_abandoned, scratch_folder
from qtuning.settings import Machine
from qtuning.settings.keys import changed
from qtuning.store.backend import open_backend
from qtuning.store.local import read_note, write_note
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.store import Store
from qtuning.workspace.config import find_root, read_workspace_config, write_workspace_config
from qtuning.workspace.head_guard import HeadGuard
from qtuning.workspace.traces import remove_abandoned_scratch, remove_traces

if TYPE_CHECKING:
    from qtuning.inference.answerer import Answerer
    from qtuning.inference.engine import Engine
    from qtuning.inference.responder import Responder


class Workspace:
    def __init__(self, root: Path, location: str, machine: Machine) -> None:
        """`location` is the store's URL, or its folder, which may be relative to `root`."""
        self.root = root.resolve()
        self.location = location
        self.machine = machine
        self.private = self.root / ".qtuning"
        self.store = Store(open_backend(location, self.root), self.private / "cache")
        self.guard = HeadGuard(self.store, self.private / "head")
        self._engine: Engine[Answerer] | None = None
        self._answering: Engine[Responder] | None = None
        self._erasures = self.store.erasures
        self._loading = threading.RLock()

    @classmethod
    def open(cls, folder: Path) -> Workspace:
        root = find_root(folder)
        workspace = cls(root, *read_workspace_config(root))
        remove_abandoned_scratch(workspace.private)
        # The command that follows meets these errors too, and reports them.
        with suppress(OSError, StoreError, NotFoundError):
            if is_outdated(root):
                workspace.update_view()
        return workspace

    def save(self, machine: Machine) -> None:
        write_workspace_config(self.root, self.location, machine)
        self.machine, self._engine, self._answering = machine, None, None

    def head(self) -> Revision:
        """The latest revision. If it has an erasure that is new to this workspace, the local copies are removed."""
        head = self.guard.head()
        if (erasures := self.store.erasures) != self._erasures:
            self._erasures = erasures
            for engine in filter(None, (self._engine, self._answering)):
                engine.clear()
            if read_note(self.private / "erased") != erasures[-1].object.sha256:
                with suppress(OSError):  # A read-only workspace can still read its stream.
                    self.remove_traces(head)
        return head

    def remove_traces(self, head: Revision) -> None:
        """Removes this workspace's copies of all that has been erased, and what dead processes left in scratch."""
        with self.locked("view"):
            remove_traces(self.root, self.private, self.store.objects.erased)
            if (self.root / "dvc.yaml").exists():
                with suppress(DamagedStoreError):  # `verify` names it.
                    write_view(self.root, self.store, head.number, self.private / "view")
            write_note(self.private / "erased", self.store.erasures[-1].object.sha256)

    def at(self, revision: int | str | None) -> Revision:
        """The revision with this number or tag, or the latest one for None."""
        head = self.head()
        return head if revision is None else self.store.at(head, revision)

    def engine(self, revision: Revision) -> Engine[Answerer]:
        """The torch engine, which trains and scores. It is loaded once, since every revision has the same model."""
        from qtuning.inference.engine import torch_engine

        with self._loading:
            self._engine = self._engine or torch_engine(revision.state.model, revision.state.settings, self.machine)
            return self._engine

    def answerer(self, revision: Revision, snapshot: Ref) -> Answerer:
        self.store.objects.current(snapshot)
        return self.engine(revision).load(snapshot.sha256, partial(self.store.objects.get, snapshot))

    def answering(self, revision: Revision) -> Engine[Responder]:
        """The engine that predicts on this machine, which may be ONNX Runtime."""
        from qtuning.inference.engine import answering_engine

        state, in_torch = revision.state, partial(self.engine, revision)
        with self._loading:
            self._answering = self._answering or answering_engine(
                state.model, state.settings, self.machine, in_torch=in_torch
            )
            return self._answering

    def responder(self, revision: Revision, snapshot: Ref) -> Responder:
        self.store.objects.current(snapshot)
        return self.answering(revision).load(snapshot.sha256, partial(self.store.objects.get, snapshot))

    def update_view(self) -> None:
        """Brings the DVC view and its remote up to the head."""
        self.head()
        with self.locked("view"):
            write_view(self.root, self.store, self.guard.head().number, self.private / "view")

    @contextmanager
    def locked(self, purpose: str) -> Iterator[None]:
        """Holds a lock that all processes of this workspace share. The system frees it if its holder dies."""
        from filelock import FileLock

        with FileLock(self.private / f"{purpose}.lock"):
            yield


@contextmanager
def scratch_workspace(store: str, machine: Mapping[str, Any] | None = None) -> Iterator[Workspace]:
    """A temporary workspace, for a run that is given only a store's URL."""
    try:
        settings = changed(Machine(), machine or {})
    except SettingError as error:
        raise SettingError(f"{error} If a later release deployed this flow, upgrade qtuning on the worker.") from error
    remove_abandoned()
    with scratch_folder() as folder:
        yield Workspace(folder, store, settings)
