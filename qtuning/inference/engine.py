"""One loaded model, and the snapshots that are ready on it. All who answer go through one of these."""

import threading
from collections.abc import Callable

from cachetools import LRUCache

from qtuning.inference.answerer import Answerer
from qtuning.models.loader import load_backbone
from qtuning.records import ModelPin
from qtuning.settings import Machine, Settings


class Engine:
    """Snapshots are kept by their hash, so a task that is learned again or rolled back never meets its old keys."""

    def __init__(self, pin: ModelPin, settings: Settings, machine: Machine, capacity: int = 16) -> None:
        self.backbone = load_backbone(pin, settings, machine)
        self.ready: LRUCache[str, Answerer] = LRUCache(capacity)
        self._lock = threading.Lock()
        self._preparing = threading.Lock()

    def find(self, digest: str) -> Answerer | None:
        """Never waits for the store or the model."""
        with self._lock:
            return self.ready.get(digest)

    def load(self, digest: str, read: Callable[[], bytes]) -> Answerer:
        """A store that hangs holds no lock here, and threads that want one snapshot prepare it once."""
        if answerer := self.find(digest):
            return answerer
        data = read()
        with self._preparing:
            answerer = self.find(digest) or Answerer(self.backbone, data)
            with self._lock:
                self.ready[digest] = answerer
        return answerer
