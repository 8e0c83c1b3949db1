"""A JSON Lines file whose rows are appended in the order of their `time`. Writers must hold their folder's lock."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from qtuning.atomic import replacing, sync_folder

Row = dict[str, Any]

OWNER_ONLY = 0o600
_TICK = timedelta(microseconds=1)
_BLOCK = 2**16


@dataclass(frozen=True)
class Journal:
    path: Path

    @property
    def size(self) -> int:
        with suppress(FileNotFoundError):
            return self.path.stat().st_size
        return 0

    def rows(self) -> Iterator[Row]:
        """The whole rows, oldest first. Reading needs no lock."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            yield from filter(None, map(_parsed, file))

    def append(self, rows: Sequence[Row], *, durable: bool) -> None:
        """Adds all of the rows or none. With `durable`, they are on the disk when it returns.

        Each row gets a `time` that is later than all before it, even if the writers' clocks differ.
        """
        self.path.touch(OWNER_ONLY)
        with self.path.open("r+b", buffering=0) as file:
            end, last = _last_line(file)
            first = datetime.now(UTC)
            if previous := _parsed(last):
                first = max(first, time_of(previous) + _TICK)
            data = b"".join(_line(row, first + place * _TICK) for place, row in enumerate(rows))
            file.truncate(file.seek(end))  # A writer that was killed may have left half a line.
            try:
                while data:
                    data = data[file.write(data) :]
                if durable:
                    os.fsync(file.fileno())
                    sync_folder(self.path.parent)
            except OSError:
                file.truncate(end)
                raise

    def drop(self, is_doomed: Callable[[Row], bool]) -> None:
        """Rewrites the file without these rows, and without any line that cannot be read."""
        with self._rewritten() as (old, new):
            new.writelines(line for line in old if (row := _parsed(line)) and not is_doomed(row))

    def drop_before(self, moment: datetime) -> None:
        with self._rewritten() as (old, new):
            new.writelines(islice((line for line in old if (row := _parsed(line)) and time_of(row) >= moment), 1))
            shutil.copyfileobj(old, new)

    def drop_older_half(self) -> None:
        with self._rewritten() as (old, new):
            old.seek(self.size // 2)
            old.readline()
            shutil.copyfileobj(old, new)

    @contextmanager
    def _rewritten(self) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """Yields the file and a draft that takes its place in one step. A file that is left empty is removed."""
        with self.path.open("rb") as old, replacing(self.path, OWNER_ONLY) as draft, draft.open("wb") as new:
            yield old, new
            new.flush()
            os.fsync(new.fileno())
        if not self.size:
            self.path.unlink()
        sync_folder(self.path.parent)


def time_of(row: Row) -> datetime:
    return datetime.fromisoformat(row["time"])


def _line(row: Row, time: datetime) -> bytes:
    return json.dumps({**row, "time": time.isoformat(timespec="microseconds")}, ensure_ascii=False).encode() + b"\n"


def _parsed(line: bytes) -> Row | None:
    """None for a line that is unfinished, or that is no row of ours."""
    with suppress(ValueError, TypeError, KeyError):
        row = json.loads(line)
        if line.endswith(b"\n") and time_of(row).tzinfo and isinstance(row["text"], str):
            return dict(row)
    return None


def _last_line(file: BinaryIO) -> tuple[int, bytes]:
    """The offset at which the file's last whole line ends, and that line."""
    start, tail = file.seek(0, os.SEEK_END), b""
    while start and tail.count(b"\n") < 2:
        size = min(start, _BLOCK)
        start = file.seek(start - size)
        tail = file.read(size) + tail
    whole = tail[: tail.rfind(b"\n") + 1]
    return start + len(whole), whole[whole.rfind(b"\n", 0, -1) + 1 :]
