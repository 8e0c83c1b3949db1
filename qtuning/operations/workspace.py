"""A folder that points at a store, and holds this machine's settings and caches."""

from __future__ import annotations

import json
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import LRUCache

from qtuning.errors import DamagedStoreError, InputError, NewerFormatError, NotFoundError
from qtuning.lineage.view import write_view
from qtuning.settings import Machine
from qtuning.settings.keys import changed
from qtuning.store.backend import open_backend
from qtuning.store.local import read_note, write_note, write_whole
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Entry
from qtuning.store.store import Store

if TYPE_CHECKING:
    from qtuning.learning.protocols import Backbone
    from qtuning.operations.answering import Answerer

CONFIG = "qtuning.toml"
FORMAT = 1
ANSWERERS = 16


class Workspace:
    def __init__(self, root: Path, location: str, machine: Machine) -> None:
        """`location` is the store's URL, or its folder, which may be relative to `root`."""
        self.root = root.resolve()
        self.location = location
        self.machine = machine
        self.private = self.root / ".qtuning"
        self.store = Store(open_backend(location, self.root), self.private / "cache")
        self._backbone: Backbone | None = None
        self._answerers: LRUCache[Ref, Answerer] = LRUCache(ANSWERERS)
        self._loading = threading.RLock()

    @classmethod
    def open(cls, folder: Path) -> Workspace:
        """The workspace at `folder`, or the nearest one above it."""
        folder = folder.expanduser().resolve()
        root = next((path for path in (folder, *folder.parents) if (path / CONFIG).is_file()), None)
        if root is None or not folder.is_dir():
            raise NotFoundError(f"{folder} is not a workspace. Make one with `qtuning init`, or name one with -C.")
        try:
            config = tomllib.loads((root / CONFIG).read_text("utf-8-sig"))
            location, version = str(config.pop("store")), int(config.pop("format", FORMAT))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f'{root / CONFIG} needs to be TOML with a line store = "URL" ({error}).') from error
        if version > FORMAT:
            raise NewerFormatError(f"{root / CONFIG} has the newer format {version}. Upgrade qtuning.")
        return cls(root, location, changed(Machine(), config))

    def save(self) -> None:
        values = {"format": FORMAT, "store": self.location, **self.machine.model_dump()}
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items())
        write_whole(self.root / CONFIG, "".join(lines).encode())

    def head(self) -> Revision:
        """The latest revision. It is an error if the log no longer holds the head that we saw last."""
        number, seen_hash = self.seen() or (-1, None)
        if seen_hash:
            entry = self.store.log.find(number)
            if entry is None or entry.hash != seen_hash:
                raise DamagedStoreError(
                    f"The log in {self.store.url} was {'rewritten' if entry else 'cut short'}: this workspace saw "
                    f"revision {number} with hash {seen_hash[:12]}. Run `qtuning verify`."
                )
        entry = self.store.last_entry(number)
        if entry.number > number:
            self.remember(entry)
        return Revision(self.store.objects, entry)

    def at(self, revision: int | str | None) -> Revision:
        """By number or by tag. None is the head."""
        head = self.head()
        if revision is None:
            return head
        name = str(revision)
        if name.isascii() and name.isdigit():
            if int(name) > head.number:
                raise NotFoundError(f"There is no revision {name}. The latest is {head.number}.")
            return self.store.revision(int(name))
        if name not in head.tags:
            raise NotFoundError(f"{name!r} is not a revision number or a tag. `qtuning log` lists both.")
        return self.store.revision(head.tags[name].revision)

    def seen(self) -> tuple[int, str] | None:
        note = read_note(self.private / "head")
        return (note["revision"], note["hash"]) if note else None

    def remember(self, entry: Entry) -> None:
        # A workspace that cannot be written to can still read its stream.
        with suppress(OSError):
            write_note(self.private / "head", {"revision": entry.number, "hash": entry.hash})

    def backbone(self, revision: Revision) -> Backbone:
        """Loaded once: the model and the settings that it reads are the same at every revision."""
        with self._loading:
            if self._backbone is None:
                from qtuning.backbones.loading import load_backbone

                self._backbone = load_backbone(revision.state.model, revision.state.settings, self.machine)
            return self._backbone

    def answerer(self, revision: Revision, snapshot: Ref) -> Answerer:
        """Kept by content, so a task that is learned again or rolled back never meets its old cached keys."""
        from qtuning.operations.answering import Answerer

        with self._loading:
            if snapshot not in self._answerers:
                data = self.store.objects.get(snapshot)
                self._answerers[snapshot] = Answerer(self.backbone(revision), data)
            return self._answerers[snapshot]

    def use(self, machine: Machine) -> None:
        self._answerers.clear()
        self.machine, self._backbone = machine, None

    def update_view(self) -> None:
        """Brings the DVC view up to the head."""
        with self.locked("view"):
            write_view(self.root, self.store, self.head().number, self.private / "view")

    @contextmanager
    def locked(self, purpose: str) -> Iterator[None]:
        """Waits its turn among this workspace's processes. The system frees the lock of one that dies."""
        from filelock import FileLock

        with FileLock(self.private / f"{purpose}.lock"):
            yield
