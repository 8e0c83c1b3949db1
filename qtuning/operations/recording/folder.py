"""The layout of a recording, its locks, and the bounds on its traffic.

    _traffic/TASK.jsonl     texts with their answers
    _feedback/TASK.jsonl    corrections

A watcher takes no name with a leading underscore for a task, so the folder can be a source of tasks as well.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from qtuning.errors import DataError, InputError
from qtuning.operations.recording.journal import OWNER_ONLY, Journal, Row, time_of
from qtuning.store.local import read_note, write_note
from qtuning.workspace.workspace import Workspace

TRAFFIC, FEEDBACK = "_traffic", "_feedback"
UNROUTED = "_unrouted"
"""Stands for the task of the texts that routing found none for."""

LOCK_SECONDS = 10
SLACK = 0.9
"""Traffic that has reached a bound is cut to this share of it, so that files are not rewritten at every answer."""

Doom = Callable[[str], Callable[[Row], bool] | None]
"""Given a task, the test for its rows that must go, or None if none must."""


@dataclass(frozen=True)
class Journals:
    """A folder with a journal for each task."""

    folder: Path

    def __getitem__(self, task: str) -> Journal:
        return Journal(self.folder / f"{task}.jsonl")

    def by_task(self) -> dict[str, Journal]:
        return {path.stem: Journal(path) for path in sorted(self.folder.glob("[!.]*.jsonl"))}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for the other writers. It raises TimeoutError, which is an OSError, if one of them hangs."""
        from filelock import FileLock

        for folder in (self.folder.parent, self.folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock", mode=OWNER_ONLY).acquire(LOCK_SECONDS, poll_interval=0.005):
            yield

    def remove_drafts(self) -> None:
        """Removes the copies of rows that a process left when it was killed in a rewrite. It needs the lock."""
        for draft in self.folder.glob(".*.partial"):
            draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class Recording:
    root: Path

    @classmethod
    def create(cls, folder: Path) -> "Recording":
        """Opens a folder to record in, and closes it to other users. One that holds other files keeps its mode."""
        recording = cls(folder.expanduser().resolve())
        try:
            for journals in (recording.traffic, recording.feedback):
                with journals.locked():
                    journals.folder.chmod(0o700)
        except OSError as error:
            raise InputError(f"Cannot record in {folder}: {error.strerror or error}. Choose another folder.") from error
        if {path.name for path in recording.root.iterdir()} == {TRAFFIC, FEEDBACK}:
            with suppress(PermissionError):  # A mounted volume may belong to another user.
                recording.root.chmod(0o700)
        return recording

    @classmethod
    def at(cls, source: Any) -> "Recording | None":
        """The recording that a source of rows names, if it names one."""
        if not isinstance(source, str | os.PathLike) or not source:
            return None
        root = os.path.realpath(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on "~$book.xlsx")
        return cls(Path(root)) if any(os.path.isdir(f"{root}/{name}") for name in (TRAFFIC, FEEDBACK)) else None  # noqa: PTH112

    @property
    def traffic(self) -> Journals:
        return Journals(self.root / TRAFFIC)

    @property
    def feedback(self) -> Journals:
        return Journals(self.root / FEEDBACK)

    def trim(self, most_bytes: int, max_age: timedelta) -> None:
        """Drops the oldest traffic until it is within both bounds. The busiest task loses first. It needs the lock."""
        journals, now = self.traffic.by_task().values(), datetime.now(UTC)
        self.traffic.remove_drafts()
        for journal in journals:
            if (oldest := next(journal.rows(), None)) and time_of(oldest) < now - max_age:
                with _or_removed(journal):
                    journal.drop_before(now - SLACK * max_age)
        if self.traffic_bytes > most_bytes:
            while self.traffic_bytes > SLACK * most_bytes:
                with _or_removed(largest := max(journals, key=lambda journal: journal.size)):
                    largest.drop_older_half()

    @property
    def traffic_bytes(self) -> int:
        return sum(journal.size for journal in self.traffic.by_task().values())

    def count(self, doom: Doom) -> int:
        """How many rows of traffic and of feedback must go."""
        journals = (*self.traffic.by_task().items(), *self.feedback.by_task().items())
        return sum(sum(map(test, journal.rows())) for task, journal in journals if (test := doom(task)))

    def drop(self, of_traffic: Doom, of_feedback: Doom) -> None:
        with self.traffic.locked():
            self.traffic.remove_drafts()
            for task, journal in self.traffic.by_task().items():
                if test := of_traffic(task):
                    with _or_removed(journal):
                        journal.drop(test)
        with self.feedback.locked():
            self.feedback.remove_drafts()
            for task, journal in self.feedback.by_task().items():
                if test := of_feedback(task):
                    journal.drop(test)


def traffic_or(source: Any, task: str) -> Any:
    """The file of the task's traffic if `source` is a recording's folder, and else `source`."""
    if (recording := Recording.at(source)) is None:
        return source
    if not (journal := recording.traffic[task]).size:
        raise DataError(f"{source} holds no recorded text of {task}. A server writes them as it answers.")
    return journal.path


def remember(workspace: Workspace, recording: Recording) -> None:
    """Notes the folder in the workspace, so that an erasure which is run there searches it too."""
    if recording not in (known := remembered(workspace)):
        with suppress(OSError):  # A server's workspace may be read-only.
            write_note(workspace.private / "recordings", [str(one.root) for one in (*known, recording)])


def remembered(workspace: Workspace) -> list[Recording]:
    return [*filter(None, map(Recording.at, read_note(workspace.private / "recordings") or ()))]


@contextmanager
def _or_removed(traffic: Journal) -> Iterator[None]:
    """A full disk has no room to rewrite a file. Traffic may be lost, so the whole file goes then."""
    try:
        yield
    except OSError:
        traffic.path.unlink(missing_ok=True)
