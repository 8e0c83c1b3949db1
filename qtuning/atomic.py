"""Writes a local file so that a reader sees the old content or the new, and never a part."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty draft file, which takes the place of `path` if the block ends without an error.

    An existing file keeps its mode and group, and a symbolic link stays a link to the new content. A pipe or a device,
    such as /dev/stdout, is yielded itself.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        exists = target.exists()
        draft.touch(0o600 if exists else 0o666, exist_ok=False)
        yield draft
        if exists:
            with suppress(PermissionError):  # Only a member may give a file to a group.
                os.chown(draft, -1, target.stat().st_gid)
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.filename in (None, str(draft)) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def write_whole(path: Path, data: bytes) -> None:
    """Replaces the file's content in one step, and makes its folder if there is none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(data)
