"""Writes a local file so that a reader sees the old content or the new, and never a part."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yields an empty draft file, which takes the place of `path` if the block ends without an error.

    A new file gets `mode` less the umask. An existing file keeps its mode and group, and a symbolic link stays a link
    to the new content. A pipe or a device, such as /dev/stdout, is yielded itself.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    target = Path(os.path.realpath(path))
    with _draft(target.parent) as draft:
        try:
            exists = target.exists()
            draft.touch(0o600 if exists else mode, exist_ok=False)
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


def write_whole(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Replaces the file's content in one step, and makes its folder if there is none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, mode) as draft:
        draft.write_bytes(data)


def write_durably(path: Path, data: bytes, *, drafts: Path, overwrite: bool, read_only: bool) -> None:
    """Writes a file that survives a power cut: its bytes reach the disk before it gets its name, and then the name.

    The draft is written in the folder `drafts`, on the same file system. Without `overwrite`, FileExistsError is raised
    if `path` exists, so only one of several racing writers succeeds.
    """
    for folder in (drafts, path.parent):
        _make_folder(folder)
    with _draft(drafts) as draft:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if read_only:
            draft.chmod(0o444)
        if overwrite:
            draft.replace(path)
        else:
            path.hardlink_to(draft)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Returns once the folder's list of names is on the disk."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    """Yields an unused path in `folder`, and removes any file that is left there when the block ends."""
    draft = folder / f".{uuid.uuid4().hex}.partial"
    try:
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)
