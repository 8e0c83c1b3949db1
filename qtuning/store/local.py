"""Small JSON files with a checksum, in which a workspace caches what it has learned of the store."""

import json
from pathlib import Path
from typing import Any

from qtuning.atomic import write_whole
from qtuning.store.encoding import sha256


def write_note(path: Path, value: Any) -> None:
    body = json.dumps(value).encode()
    write_whole(path, sha256(body).encode() + b"\n" + body)


def read_note(path: Path) -> Any:
    """The value that `write_note` wrote, or None if the file is missing or damaged."""
    try:
        digest, _, body = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    return json.loads(body) if digest == sha256(body).encode() else None
