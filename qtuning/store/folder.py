"""A store in a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qtuning.atomic import sync_folder, write_durably
from qtuning.errors import StoreError, StoreUnavailableError
from qtuning.store.layout import DVC_REMOTE, with_dvc_copy


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.url = str(self.root)

    def read(self, key: str) -> bytes | None:
        with self._explained("read", key):
            try:
                return (self.root / key).read_bytes()
            except FileNotFoundError:
                return None

    def exists(self, key: str) -> bool:
        with self._explained("read", key):
            return (self.root / key).exists()

    def create(self, key: str, data: bytes) -> bool:
        return self._write(key, data, overwrite=False)

    def replace(self, key: str, data: bytes) -> None:
        self._write(key, data, overwrite=True)

    def duplicate(self, key: str, target: str) -> bool:
        """Makes a hard link. Linux lets only its owner link a read-only file, so other users write a copy."""
        with self._explained("write", target):
            (self.root / target).parent.mkdir(parents=True, exist_ok=True)
            try:
                (self.root / target).hardlink_to(self.root / key)
            except FileNotFoundError:
                return False
            except OSError:
                if (data := self.read(key)) is None:
                    return False
                self.replace(target, data)
        return True

    def keys(self, prefix: str) -> Iterator[str]:
        with self._explained("list", prefix):
            for path in (self.root / prefix).rglob("*"):
                if path.is_file():
                    yield path.relative_to(self.root).as_posix()

    def copies(self, key: str) -> int:
        return sum(map(self.exists, with_dvc_copy(key)))

    def delete(self, key: str, *, keep_latest: bool = False) -> None:
        for each in () if keep_latest else with_dvc_copy(key):
            with self._explained("delete", each), suppress(FileNotFoundError):
                (self.root / each).unlink()
                sync_folder((self.root / each).parent)

    def require_delete(self) -> None:
        for folder, _, _ in os.walk(self.root):
            if not os.access(folder, os.W_OK | os.X_OK):
                raise StoreError(
                    f"Cannot delete from {folder}, so nothing changed. Erase as a user who may write there."
                )

    def _write(self, key: str, data: bytes, *, overwrite: bool) -> bool:
        # DVC neither deletes a damaged file of the mode 444, nor changes that mode.
        drafts, read_only = self.root / "tmp", key.startswith(("files/", DVC_REMOTE))
        with self._explained("write", key):
            try:
                write_durably(self.root / key, data, drafts=drafts, overwrite=overwrite, read_only=read_only)
            except FileExistsError:
                return False
            except FileNotFoundError as error:
                raise StoreUnavailableError(f"An erasure took away the draft of {key}. Try again.") from error
        return True

    @contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot {verb} {key} in the store {self.url}: {error.strerror}. Fix that and run the command again."
            ) from error
