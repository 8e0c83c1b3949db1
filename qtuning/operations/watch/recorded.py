"""Appends the new rows of a file that servers write to: all of them as one arrival, and each only once.

An arrival's origin has the time of the file's last row. So the inbox itself says how far the file has been read, and
neither a crash nor a rollback makes a row arrive again.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, ClassVar

from qtuning.errors import DataError
from qtuning.operations.curate.arrival import append
from qtuning.operations.curate.submission import Dropped, Request
from qtuning.operations.inbox import read_pending, submit
from qtuning.operations.next_version import expected_version
from qtuning.operations.recording.journal import Row, time_of
from qtuning.operations.recording.sweep import erased_in
from qtuning.operations.versions import Version
from qtuning.operations.watch.instructions import Instructions
from qtuning.store.encoding import sha256
from qtuning.store.schema import Arrival, Origin
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.reader import Sources
from qtuning.workspace.workspace import Workspace

CLOCK_SKEW = timedelta(days=1)
"""How far a server's clock may be ahead of the watcher's. It limits how far back the inbox is searched."""


class RecordedFile:
    """One task's file in a recording. A subclass says what its new rows add to the task."""

    mark: ClassVar[str]
    """The start of the fingerprint of its arrivals. The time of the last row follows."""

    def __init__(self, workspace: Workspace, task: str, location: str, told: Instructions) -> None:
        """`location` is how the log refers to the file."""
        self.workspace, self.task, self.location, self.told = workspace, task, location, told
        self.store, self.head = workspace.store, workspace.head()
        self.last_arrival = self.store.inbox.last(self.head.state.cursor)
        self.warnings: list[str] = []

    @property
    def is_wanted(self) -> bool:
        """While the task does not answer, the rows wait, since they must not bring it back."""
        return self.task in self.head.tasks

    def additions(self, base: Version, new: Sequence[Row]) -> Sources | None:
        """What to append to this version, or None if there is nothing yet."""
        raise NotImplementedError

    def append(self, rows: Sequence[Row]) -> bool:
        """Takes those of the file's rows that no arrival has brought yet. Returns whether that made an arrival."""
        until, is_erased = self._read_until(rows), erased_in(self.head, self.task)
        new = [row for row in rows if row["time"] > until and not (is_erased and is_erased(row))]
        base = expected_version(self.store, self.head, self.task) if new else None
        if base is None or (sources := self.additions(base, new)) is None:
            return False
        until = max(row["time"] for row in rows)
        # Each batch has its own location, or it would count as a new content of the last batch's file.
        origin = Origin(location=f"{self.location}#{until}", fingerprint=self.mark + until)
        request = Request(self.told.changes, dropped=Dropped(origin, self.last_arrival))
        try:
            added = append(self.workspace, self.task, sources, ReadOptions(label_separator=""), request)
        except DataError as error:
            digest, reason = sha256(origin.location.encode()), f"{error} The rows are in {self.location}."
            fields: dict[str, Any] = {"digest": digest, "origin": origin, "error": reason, "append": True}
            return submit(self.workspace, self.task, is_repeat=lambda _, one: one.digest == digest, **fields)[1]
        self.warnings += added.warnings
        return added.queued

    @classmethod
    def time_in(cls, arrival: Arrival) -> str | None:
        """The time of the arrival's last row, if it came from such a file."""
        fingerprint = arrival.origin.fingerprint or ""
        return fingerprint.removeprefix(cls.mark) if fingerprint.startswith(cls.mark) else None

    def _read_until(self, rows: Sequence[Row]) -> str:
        """The time of the last row that has arrived. A file that was moved is known by its rows' times."""
        times = {row["time"] for row in rows}
        for number in range(self.last_arrival if rows else 0, 0, -1):
            if (arrival := read_pending(self.store, number).arrival) is None:
                continue
            time = self.time_in(arrival) if arrival.task == self.task else None
            if time and (time in times or arrival.origin.location == f"{self.location}#{time}"):
                return time
            if arrival.time < time_of(rows[0]) - CLOCK_SKEW:
                break
        return ""
