"""A folder and a bucket as sources, and which source a location names."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from qtuning.errors import DataError, InputError
from qtuning.operations.watch.repository import Repository
from qtuning.operations.watch.source import ChangedError, File, Source, SourceError
from qtuning.workspace.workspace import Workspace


def open_watched(location: str, repo: str | None = None, rev: str | None = None) -> Source:
    """Opens a source. `location` is a folder or an `s3://` URL, or else a path in the git repository `repo`."""
    if repo is not None:
        return Repository(repo, rev, location)
    if rev is not None:
        raise InputError("--rev names a branch or a tag of a git repository. Give the repository with --repo.")
    if location.startswith("s3://"):
        return Bucket(location)
    if "://" in location:
        scheme = location.partition("://")[0]
        raise InputError(f"A source cannot be at {scheme}://. Give a folder or s3://bucket/prefix, or use --repo.")
    return Folder(Path(location))


class Folder(Source):
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.location = str(self.root)

    def files(self) -> list[File]:
        if not self.root.is_dir():
            raise SourceError(f"The source {self.root} is not a folder. Create it, or check the path.")
        # A task is a file, or a folder of split files, or a folder of split folders.
        paths = (path for pattern in ("*", "[!.]*/*", "[!.]*/[!.]*/*") for path in self.root.glob(pattern))
        return [file for path in paths if (file := self._describe(path))]

    def being_written(self, files: Collection[File]) -> set[File]:
        """The files that a process on this machine has open for writing, as a stalled copy has.

        Only on Linux does psutil say how a file was opened, and only for processes that we may look at.
        """
        import psutil

        opened = (file for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ())
        written = {Path(file.path) for file in opened if getattr(file, "mode", "r") != "r"}
        return {file for file in files if (self.root / file.path).resolve() in written}

    def fetch(self, file: File, target: Path) -> None:
        path = self.root / file.path
        try:
            with suppress(FileNotFoundError):
                shutil.copyfile(path, target)
        except PermissionError as error:
            raise DataError(f"{path} cannot be read: {error.strerror}. Change its permissions.") from error
        if self._describe(path) != file:
            raise ChangedError(f"{path} changed while it was read.")

    def _describe(self, path: Path) -> File | None:
        """The file's size and times. The change time reveals new permissions, and a copy that kept the other two."""
        with suppress(OSError):
            if path.is_file():
                status = path.stat()
                stamp = f"{status.st_mtime_ns} {status.st_ctime_ns}"
                return File(path.relative_to(self.root).as_posix(), status.st_size, stamp, status.st_mtime)
        return None


class Bucket(Source):
    def __init__(self, url: str) -> None:
        from qtuning.s3 import S3Prefix

        self.s3 = S3Prefix(url, "the source", SourceError)
        self.location = self.s3.url

    def files(self) -> list[File]:
        return [File(key, it["Size"], it["ETag"], it["LastModified"].timestamp()) for key, it in self.s3.listing()]

    def fetch(self, file: File, target: Path) -> None:
        with self.s3.explained(f"read {file.path} in"), target.open("wb") as copy:
            reply = self.s3.request("get_object", self.s3.prefix + file.path, "NoSuchKey", 412, IfMatch=file.stamp)
            if reply is None:
                raise ChangedError(f"{self.location}/{file.path} changed while it was read.")
            shutil.copyfileobj(reply["Body"], copy)


def require_outside(source: Source, workspace: Workspace) -> None:
    for what, own in (("store", workspace.store.url), ("workspace", workspace.root)):
        if PurePosixPath(own).is_relative_to(source.location):
            raise InputError(f"The source {source.location} holds the {what}, which is no task. Watch another folder.")
