"""Files that a workspace keeps for itself."""

import json
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from qtuning.store.encoding import sha256


def write_whole(path: Path, data: bytes) -> None:
    """Writes a local file so that another process sees the old bytes or the new ones."""
    if path.exists() and not path.is_file():  # A pipe or a device, such as /dev/stdout.
        path.write_bytes(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        draft.write_bytes(data)
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_note(path: Path, value: Any) -> None:
    body = json.dumps(value).encode()
    write_whole(path, sha256(body).encode() + b"\n" + body)


def read_note(path: Path) -> Any:
    """None if it is missing or damaged. All that a note says can be had from the store again."""
    try:
        digest, _, body = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    return json.loads(body) if digest == sha256(body).encode() else None
