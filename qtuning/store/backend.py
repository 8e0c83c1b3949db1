"""The interface that a folder and an S3 bucket give a store, and the conditional write behind every change."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from qtuning.errors import InputError, StoreUnavailableError
from qtuning.store.folder import Folder


class Backend(Protocol):
    """A key-value store of bytes. A write is atomic, and only `erase` deletes."""

    @property
    def url(self) -> str: ...

    def read(self, key: str) -> bytes | None: ...

    def exists(self, key: str) -> bool: ...

    def create(self, key: str, data: bytes) -> bool:
        """Writes only if the key is free. False means that it was taken, or that another write was under way."""

    def replace(self, key: str, data: bytes) -> None:
        """Overwrites. Only a repair and an erasure do this."""

    def duplicate(self, key: str, target: str) -> bool:
        """Gives `target` the bytes of `key`, without downloading them. Returns False if there is no such key."""

    def keys(self, prefix: str) -> Iterator[str]:
        """Every key below a prefix that ends in a slash."""

    def copies(self, key: str) -> int:
        """How many versions of the key can still be read, those of an object's copy in the DVC remote included."""

    def delete(self, key: str, *, keep_latest: bool = False) -> None:
        """Deletes every version of the key, and then of its copy in the DVC remote. A missing key is no error."""

    def require_delete(self) -> None:
        """Raises if `delete` could be refused, for lack of a right or by a retention lock. It changes nothing."""


def open_backend(url: str, base: Path = Path()) -> Backend:
    """Opens the backend at `url`, which is `s3://bucket/prefix` or a folder that may be relative to `base`."""
    if url.startswith("s3://"):
        from qtuning.store.s3 import S3

        return S3(url)
    if url.startswith("file://"):
        from urllib.request import url2pathname

        return Folder(Path(url2pathname(url.removeprefix("file://"))))
    if "://" in url:
        raise InputError(f"A store cannot be at {url.partition('://')[0]}://. Give a folder or s3://bucket/prefix.")
    return Folder(base / Path(url).expanduser())


PAUSES = (0.0, 0.1, 0.5)


def claim(backend: Backend, key: str, data: bytes) -> bytes:
    """Creates the key if it is free, and returns the bytes that it now holds: ours, or a rival's.

    After a refusal or a lost reply it reads the key to learn who won, because our own first attempt may have landed.
    """
    failure = StoreUnavailableError(f"Writes to {key} in the store {backend.url} keep conflicting. Try again later.")
    for pause in PAUSES:
        time.sleep(pause)
        try:
            if backend.create(key, data):
                return data
        except StoreUnavailableError as error:
            failure = error
        if (found := backend.read(key)) is not None:
            return found
    raise failure
