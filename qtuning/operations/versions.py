"""Names the code that trains."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

_LIBRARIES = ("qtuning", "torch", "transformers", "tokenizers", "pyarrow")


@cache
def versions() -> dict[str, str]:
    """`source` is a hash of our own modules, which tells two builds of one version apart."""
    package = Path(__file__).parent.parent
    source = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        name = path.relative_to(package).as_posix()
        if not name.startswith("flows/"):  # A link in a checkout and a folder in a wheel.
            source.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    libraries = {name: version(name) for name in _LIBRARIES}
    return {**libraries, "python": platform.python_version(), "source": source.hexdigest()}
