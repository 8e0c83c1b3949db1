"""A model's shared graph is built once on a machine, and kept in the user's cache. Only building it imports torch."""

import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from qtuning.inference.onnx.session import GRAPH, WEIGHTS, Session
from qtuning.records import ModelPin
from qtuning.scratch import scratch_folder

_CHECKSUM = "checksum"


def open_session(pin: ModelPin, pooling: str, int8: bool, threads: int, encoder: Callable[[], Any]) -> Session:
    """A graph that was damaged since it was built is built again. Without a cache to write to, it lasts one process."""
    folder = graph_folder(pin, pooling, int8)
    with suppress(OSError):
        if (folder / _CHECKSUM).read_bytes() == _checksum(folder):
            return Session(folder, threads)
    from qtuning.inference.onnx.shared_graph import write_graph

    with scratch_folder() as built:
        write_graph(encoder(), int8, built)
        (built / _CHECKSUM).write_bytes(_checksum(built))
        with suppress(OSError):
            _keep(built, folder)
        return Session(built, threads)


def graph_folder(pin: ModelPin, pooling: str, int8: bool) -> Path:
    """The cache folder of a graph. Its name includes a hash of the code that builds the graph."""
    code = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    return user_cache_path("qtuning") / "onnx" / f"{pin.commit[:20]}-{pooling}-{'int8' if int8 else 'float'}-{code:08x}"


def _keep(built: Path, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as beside:
        draft = shutil.copytree(built, Path(beside) / "draft")
        with suppress(OSError):
            if (folder / _CHECKSUM).read_bytes() == _checksum(folder):
                return  # Another process was quicker, and may be loading its own.
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)


def _checksum(folder: Path) -> bytes:
    total = 0
    for name in (GRAPH, WEIGHTS):
        with (folder / name).open("rb") as file:
            while block := file.read(2**20):
                total = zlib.crc32(block, total)
    return str(total).encode()
