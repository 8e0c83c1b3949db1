"""The places that can be watched. Each lists its files and copies them out, and never changes one."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from qtuning.errors import DataError, InputError, QTuningError, StoreUnavailableError


@dataclass(frozen=True)
class File:
    path: str
    """Below the source, with forward slashes."""
    size: int
    stamp: str
    """Changes when the content does."""
    modified: float = 0.0


class SourceError(QTuningError):
    """The source did not give what it was asked for. The next tick asks again."""


class ChangedError(SourceError):
    """A file is no longer as it was listed."""


class Source(Protocol):
    location: str
    """How the log refers to it. It holds no credentials."""

    def revision(self) -> str | None:
        """The commit that is read, where there is one. The files of a commit are never half-written."""

    def files(self) -> list[File]: ...

    def being_written(self, files: Collection[File]) -> set[File]:
        """Those that are known to be open for writing."""

    def fetch(self, file: File, target: Path) -> None: ...


def open_source(location: str, repo: str | None = None, rev: str | None = None) -> Source:
    """`location` is a folder or an `s3://` URL, or else a path in the git repository `repo`."""
    if repo is not None:
        from qtuning.operations.watched.repository import Repository

        return Repository(repo, rev, location)
    if rev is not None:
        raise InputError("--rev names a branch or a tag of a git repository. Give the repository with --repo.")
    if location.startswith("s3://"):
        return Bucket(location)
    if "://" in location:
        scheme = location.partition("://")[0]
        raise InputError(f"A source cannot be at {scheme}://. Give a folder or s3://bucket/prefix, or use --repo.")
    return Folder(Path(location))


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.location = str(self.root)

    def revision(self) -> None:
        return None

    def files(self) -> list[File]:
        if not self.root.is_dir():
            raise SourceError(f"The source {self.root} is not a folder. Create it, or check the path.")
        # A task is a file, or a folder of split files, or a folder of split folders.
        paths = (path for pattern in ("*", "[!.]*/*", "[!.]*/[!.]*/*") for path in self.root.glob(pattern))
        return [file for path in paths if (file := self._describe(path))]

    def being_written(self, files: Collection[File]) -> set[File]:
        """Catches a copy that has stalled, if it runs on this machine and we may look at its process."""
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
        """The change time tells of a copy that kept the size and the modification time, and of new permissions."""
        with suppress(OSError):
            if path.is_file():
                status = path.stat()
                stamp = f"{status.st_mtime_ns} {status.st_ctime_ns}"
                return File(path.relative_to(self.root).as_posix(), status.st_size, stamp, status.st_mtime)
        return None


class Bucket:
    def __init__(self, url: str) -> None:
        from qtuning.store.s3 import S3

        self.s3 = S3(url)
        self.location = self.s3.url

    def revision(self) -> None:
        return None

    def files(self) -> list[File]:
        with self._explained(self.location):
            pages = self.s3.client.get_paginator("list_objects_v2").paginate(
                Bucket=self.s3.bucket, Prefix=self.s3.prefix
            )
            return [
                File(
                    item["Key"].removeprefix(self.s3.prefix),
                    item["Size"],
                    item["ETag"],
                    item["LastModified"].timestamp(),
                )
                for page in pages
                for item in page.get("Contents", ())
            ]

    def being_written(self, files: Collection[File]) -> set[File]:
        return set()

    def fetch(self, file: File, target: Path) -> None:
        with self._explained(f"{self.location}/{file.path}"), target.open("wb") as copy:
            reply = self.s3.client.get_object(Bucket=self.s3.bucket, Key=self.s3.prefix + file.path, IfMatch=file.stamp)
            shutil.copyfileobj(reply["Body"], copy)

    @contextmanager
    def _explained(self, url: str) -> Iterator[None]:
        from botocore import exceptions

        try:
            yield
        except exceptions.ClientError as error:
            code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
            if code == "NoSuchKey" or status == 412:
                raise ChangedError(f"{url} changed while it was read.") from error
            if status >= 500 or status == 429:
                raise StoreUnavailableError(f"The source {url} answered {status} ({code}). Try again later.") from error
            raise SourceError(f"The source {url} cannot be read ({code}). Check the URL and the AWS policy.") from error
        except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
            raise StoreUnavailableError(f"The source {url} is unreachable. Check the network.") from error
        except exceptions.BotoCoreError as error:
            raise SourceError(f"The source {url} cannot be read: {error}. Check the AWS variables.") from error
