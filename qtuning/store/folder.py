"""A store in a folder."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qtuning.errors import StoreError, StoreUnavailableError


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
        return self._write(key, data, os.link)

    def replace(self, key: str, data: bytes) -> None:
        self._write(key, data, os.replace)

    def keys(self, prefix: str) -> Iterator[str]:
        with self._explained("list", prefix):
            for path in (self.root / prefix).rglob("*"):
                if path.is_file():
                    yield path.relative_to(self.root).as_posix()

    def copies(self, key: str) -> int:
        return int(self.exists(key))

    def delete(self, key: str, *, keep_latest: bool = False) -> None:
        if not keep_latest:
            with self._explained("delete", key), suppress(FileNotFoundError):
                (self.root / key).unlink()
                _sync((self.root / key).parent)

    def require_delete(self) -> None:
        for folder, _, _ in os.walk(self.root):
            if not os.access(folder, os.W_OK | os.X_OK):
                raise StoreError(
                    f"Cannot delete from {folder}, so nothing changed. Erase as a user who may write there."
                )

    def _write(self, key: str, data: bytes, move: Callable[[Path, Path], None]) -> bool:
        """The bytes reach the disk before they get their name, and the name before we return."""
        target, draft = self.root / key, self.root / "tmp" / uuid.uuid4().hex
        with self._explained("write", key):
            _make_folder(draft.parent)
            _make_folder(target.parent)
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                if key.startswith("files/"):  # DVC deletes a damaged object of its remote, unless it is read-only.
                    draft.chmod(0o444)
                move(draft, target)
            except FileExistsError:
                return False
            except FileNotFoundError as error:
                raise StoreUnavailableError(f"An erasure took away {draft} while it was written. Try again.") from error
            finally:
                draft.unlink(missing_ok=True)
            _sync(target.parent)
        return True

    @contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot {verb} {key} in the store {self.url}: {error.strerror}. Fix that and run the command again."
            ) from error


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
