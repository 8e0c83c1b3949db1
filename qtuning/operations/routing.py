"""Routes texts among a stream's tasks.

Nothing is stored for it in the store. The embeddings are computed from a version's rows when they are first
needed, and kept in the workspace's cache, which every erasure empties.
"""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from safetensors import SafetensorError
from safetensors.numpy import load, save

from qtuning.atomic import write_whole
from qtuning.errors import NotFoundError
from qtuning.inference.embedding import embedder_of, joined
from qtuning.inference.engine import Engine
from qtuning.inference.router import Examples, Router
from qtuning.prompts.header import Header
from qtuning.settings import Settings
from qtuning.store.schema import Learned, Step
from qtuning.tasks.kinds import KINDS
from qtuning.workspace.workspace import Workspace

KEPT_ROUTERS = 4
CACHE_FORMAT = 1

Versions = tuple[Learned, ...]
Texts = tuple[str, str | None]
"""A text, and the second text if it is a pair."""


class Index(NamedTuple):
    """What routing knows of one version."""

    paired: bool
    examples: Examples


class Routing:
    """Threads may share it."""

    def __init__(self, workspace: Workspace, engine: Engine[Any], settings: Settings) -> None:
        self.objects, self.cache = workspace.store.objects, workspace.private / "cache"
        self.engine, self.embed = engine, embedder_of(engine, settings)
        self._routers: LRUCache[Versions, dict[bool, Router]] = LRUCache(KEPT_ROUTERS)
        self._erased = self.objects.erased
        self._lock, self._building = threading.Lock(), threading.Lock()

    def route(self, versions: Iterable[Learned], texts: Sequence[Texts]) -> list[str | None]:
        """The task of each text or pair, among the versions with labels. It is None where none fits."""
        routers, found = self.routers(versions), dict[int, str | None]()
        for paired in sorted({pair is not None for _, pair in texts}):
            if paired not in routers:
                shape = "pairs of texts" if paired else "single texts"
                raise NotFoundError(f"No task with labels takes {shape}, so there is none to route to. Name a task.")
            own = {n: joined(*row) for n, row in enumerate(texts) if (row[1] is not None) == paired}
            if own := {place: text for place, text in own.items() if text.strip()}:
                found.update(zip(own, routers[paired].route(self.embed([*own.values()])), strict=True))
        return [found.get(place) for place in range(len(texts))]

    def routers(self, versions: Iterable[Learned]) -> dict[bool, Router]:
        """The router for single texts under False, and that for pairs under True. It may wait for the store."""
        if (found := self._kept(key := tuple(versions))) is not None:
            return found
        with self._building:
            if (found := self._kept(key)) is None:
                erased, tasks = self.objects.erased, dict[bool, dict[str, Examples]]()
                for version in key:
                    if index := self._index(version):
                        tasks.setdefault(index.paired, {})[version.task] = index.examples
                found = {paired: Router(own, self.embed.topic_columns) for paired, own in tasks.items()}
                with self._lock:
                    if erased is self.objects.erased:
                        self._routers[key] = found
        return found

    def drop_erased(self) -> None:
        """Empties the memory if there has been an erasure since it was filled."""
        with self._lock:
            if self._erased is not self.objects.erased:
                self._erased = self.objects.erased
                self._routers.clear()

    def _kept(self, key: Versions) -> dict[bool, Router] | None:
        self.drop_erased()
        with self._lock:
            return self._routers.get(key)

    def _index(self, version: Learned) -> Index | None:
        header = Header.read(self.objects.get(version.snapshot))
        if not KINDS[header.kind].has_labels:
            return None
        path = self.cache / f"routing{CACHE_FORMAT}-{self.embed.name}-{version.step.sha256}"
        with suppress(OSError, SafetensorError):
            return Index(header.paired, Examples(**load(path.read_bytes())))
        from qtuning.operations.routing_texts import texts_by_label
        from qtuning.operations.versions import load_rows

        erased = self.objects.erased
        rows = load_rows(self.objects, self.objects.load(version.step, Step).data)
        responder = partial(self.engine.load, version.snapshot.sha256, partial(self.objects.get, version.snapshot))
        texts, groups = zip(*texts_by_label(rows, responder), strict=True)
        examples = Examples(self.embed(texts), np.unique(groups, return_inverse=True)[1])
        with suppress(OSError):  # The cache only saves time.
            write_whole(path, save(vars(examples)))
            if erased is not self.objects.erased:  # An erasure emptied the cache while this was computed.
                path.unlink()
        return Index(header.paired, examples)
