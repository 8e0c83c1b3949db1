"""The snapshots that are ready on the backbone."""

import threading

from cachetools import LRUCache

from qtuning.learning.protocols import Backbone
from qtuning.operations.answering import Answerer
from qtuning.store.objects import Objects, Ref


class Prompts:
    """Kept by content, so a task that is learned again or rolled back never meets its old keys and values."""

    def __init__(self, objects: Objects, backbone: Backbone, capacity: int) -> None:
        self.objects = objects
        self.backbone = backbone
        self.capacity = capacity
        self._ready: LRUCache[str, Answerer] = LRUCache(capacity)
        self._lock = threading.Lock()
        self._preparing = threading.Lock()

    def __len__(self) -> int:
        return len(self._ready)

    def find(self, snapshot: Ref) -> Answerer | None:
        """Never waits for the store or the model."""
        with self._lock:
            return self._ready.get(snapshot.sha256)

    def load(self, snapshot: Ref) -> Answerer:
        """A store that hangs holds no lock here, and threads that want one snapshot prepare it once."""
        if answerer := self.find(snapshot):
            return answerer
        data = self.objects.get(snapshot)
        with self._preparing:
            answerer = self.find(snapshot) or Answerer(self.backbone, data)
            with self._lock:
                self._ready[snapshot.sha256] = answerer
        return answerer
