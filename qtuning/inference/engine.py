"""An engine is one loaded model with a cache of prepared snapshots. Every answer comes from one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cachetools import LRUCache

from qtuning.errors import SettingError
from qtuning.inference.onnx.support import OnnxError, require_supported
from qtuning.inference.responder import Responder
from qtuning.models.families import FAMILIES
from qtuning.models.pins import check_unchanged
from qtuning.records import ModelPin
from qtuning.settings import Machine, Settings

if TYPE_CHECKING:
    from qtuning.inference.answerer import Answerer

R = TypeVar("R", bound=Responder, covariant=True)
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


class Engine(Generic[R]):
    """Snapshots are kept by their hash, so a task that is learned again or rolled back never meets its old keys."""

    def __init__(self, name: str, backbone: Any, kind: Callable[[Any, bytes], R], capacity: int, tokens: int) -> None:
        """`tokens` is the batch size, in tokens, that keeps the hardware busy."""
        self.name, self.backbone, self.kind, self.pass_tokens = name, backbone, kind, tokens
        self.ready: LRUCache[str, R] = LRUCache(capacity)
        self._lock = threading.Lock()
        self._preparing = threading.Lock()

    def find(self, digest: str) -> R | None:
        """The snapshot if it is already prepared. It never waits for the store or the model."""
        with self._lock:
            return self.ready.get(digest)

    def load(self, digest: str, read: Callable[[], bytes]) -> R:
        """Prepares a snapshot once for all threads. `read` runs outside the locks, so a hung store blocks no other."""
        if answerer := self.find(digest):
            return answerer
        data = read()
        with self._preparing:
            answerer = self.find(digest) or self.kind(self.backbone, data)
            with self._lock:
                self.ready[digest] = answerer
        return answerer

    def clear(self) -> None:
        with self._lock:
            self.ready.clear()


def torch_engine(pin: ModelPin, settings: Settings, machine: Machine, capacity: int = 16) -> Engine[Answerer]:
    """The torch engine, which also trains and scores."""
    from qtuning.inference.answerer import Answerer
    from qtuning.models.loader import load_backbone

    backbone = load_backbone(pin, settings, machine)
    tokens = 8192 if backbone.device.type != "cpu" else 1024 if FAMILIES[pin.family].writes else 256
    return Engine("torch", backbone, Answerer, capacity, tokens)


def answering_engine(
    pin: ModelPin,
    settings: Settings,
    machine: Machine,
    capacity: int = 16,
    in_torch: Callable[[], Engine[Answerer]] | None = None,
) -> Engine[Responder]:
    """The engine that `machine.engine` asks for. `in_torch` gives a torch engine that is loaded anyway."""
    in_torch = in_torch or (lambda: torch_engine(pin, settings, machine, capacity))
    if machine.engine == "torch" or (machine.engine == "auto" and not _is_cpu(machine.device)):
        return in_torch()
    try:
        return _onnx_engine(pin, settings, machine, capacity, lambda: in_torch().backbone)
    except OnnxError as error:
        if machine.engine == "auto":
            return in_torch()
        raise SettingError(f"engine={machine.engine} cannot answer here: {error}. Set engine=auto.") from error


def _onnx_engine(
    pin: ModelPin, settings: Settings, machine: Machine, capacity: int, encoder: Callable[[], Any]
) -> Engine[Responder]:
    from qtuning.inference.onnx.cache import open_session
    from qtuning.inference.onnx.head import OnnxAnswerer, OnnxModel

    require_supported(pin, settings)
    check_unchanged(pin)
    int8 = machine.engine == "onnx-int8"
    session = open_session(pin, settings.encoder.pooling, int8, _threads(machine), encoder)
    return Engine(
        "onnx-int8" if int8 else "onnx", OnnxModel(pin, settings.attention, session), OnnxAnswerer, capacity, 256
    )


def _is_cpu(device: str) -> bool:
    """Whether the device is the CPU. It imports torch to find out only where a GPU's driver is installed."""
    if device != "auto" or not any(Path(driver).exists() for driver in _GPU_DRIVERS):
        return device in ("auto", "cpu")
    from qtuning.models.loader import choose_device

    return choose_device(device).type == "cpu"


def _threads(machine: Machine) -> int:
    """The threads that torch would use. ONNX Runtime's default counts cores that this process may not be allowed."""
    if machine.threads != "auto":
        return machine.threads
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(asked))
    import psutil

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
