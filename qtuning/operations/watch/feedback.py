"""Appends the corrections that servers have recorded: all that are new as one arrival, and each only once.

An arrival's origin has the time of its last correction. So the inbox itself says how far a file has been read, and
neither a crash nor a rollback makes a correction arrive again.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.operations.curate.arrival import append
from qtuning.operations.curate.submission import Dropped, Request
from qtuning.operations.inbox import read_pending, submit
from qtuning.operations.next_version import expected_version
from qtuning.operations.recording.corrections import checked_correction
from qtuning.operations.recording.journal import Row, time_of
from qtuning.operations.recording.sweep import erased_in
from qtuning.operations.versions import Version, arrivals_behind, load_rows, relabels_in
from qtuning.store.encoding import sha256
from qtuning.store.schema import Arrival, Origin
from qtuning.store.store import Store
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.labels import truths_of
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.spelling import labels_in_use
from qtuning.tasks.twins import fingerprints
from qtuning.workspace.workspace import Workspace

MARK = "feedback:"
"""The start of the fingerprint of an arrival of corrections. The time of its last one follows."""
CLOCK_SKEW = timedelta(days=1)
"""How far a server's clock may be ahead of the watcher's. It limits how far back the inbox is searched."""


class Corrections:
    """One task's recorded corrections, against the version that they will be appended to."""

    def __init__(self, workspace: Workspace, task: str, location: str) -> None:
        """`location` is how the log refers to their file."""
        self.workspace, self.task, self.location = workspace, task, location
        self.store, self.head = workspace.store, workspace.head()
        self.last_arrival = self.store.inbox.last(self.head.state.cursor)
        self.warnings: list[str] = []

    def base(self) -> Version | None:
        """None while the task does not answer. Its corrections then wait, since they must not bring it back."""
        base = expected_version(self.store, self.head, self.task)
        return None if base is None or base.retired else base

    def append(self, base: Version, rows: Sequence[Row], settings: Mapping[str, Any]) -> bool:
        """Appends those of the file's rows that no arrival has brought yet. Returns whether there were any."""
        until, is_erased = self._read_until(rows), erased_in(self.head, self.task)
        new = [row for row in rows if row["time"] > until and not (is_erased and is_erased(row))]
        if not new or not len(table := self._still_valid(base, new)):
            return False
        until = max(row["time"] for row in rows)
        # Each batch has its own location, or it would count as a new content of the last batch's file.
        origin = Origin(location=f"{self.location}#{until}", fingerprint=MARK + until)
        request = Request(settings, dropped=Dropped(origin, self.last_arrival))
        try:
            added = append(self.workspace, self.task, table, ReadOptions(label_separator=""), request)
        except DataError as error:
            digest, reason = sha256(origin.location.encode()), f"{error} The corrections are in {self.location}."
            fields: dict[str, Any] = {"digest": digest, "origin": origin, "error": reason, "append": True}
            return submit(self.workspace, self.task, is_repeat=lambda _, one: one.digest == digest, **fields)[1]
        self.warnings += added.warnings
        return added.queued

    def _read_until(self, rows: Sequence[Row]) -> str:
        """The time of the last correction that has arrived. A file that was moved is known by its rows' times."""
        times = {row["time"] for row in rows}
        for number in range(self.last_arrival if rows else 0, 0, -1):
            if (arrival := read_pending(self.store, number).arrival) is None:
                continue
            time = _mark_of(arrival) if arrival.task == self.task else None
            if time and (time in times or arrival.origin.location == f"{self.location}#{time}"):
                return time
            if arrival.time < time_of(rows[0]) - CLOCK_SKEW:
                break
        return ""

    def _still_valid(self, base: Version, new: Sequence[Row]) -> pa.Table:
        """The last correction of each text, unless a file has given that text a truth since."""
        history = [*arrivals_behind(self.store, self.head, base.learned), *base.since]
        schema, fitting = base.rows.train.schema, [*_fitting(base, history, new)]
        latest = dict(zip(fingerprints(pa.Table.from_pylist(fitting, schema)).tolist(), fitting, strict=True))
        fixed = _fixed_since(self.store, history, time_of(new[0]))
        kept = [row for key, row in latest.items() if key not in fixed or fixed[key] < time_of(row)]
        left_out = {
            "no longer fit the task's labels or columns": len(new) - len(fitting),
            "are older than another change to the same text": len(latest) - len(kept),
        }
        self.warnings += [f"Corrections that {why} were left out: {n:,}." for why, n in left_out.items() if n]
        return pa.Table.from_pylist(kept, schema)


def _mark_of(arrival: Arrival) -> str | None:
    fingerprint = arrival.origin.fingerprint or ""
    return fingerprint.removeprefix(MARK) if fingerprint.startswith(MARK) else None


def _fitting(base: Version, history: Sequence[Arrival], rows: Sequence[Row]) -> Iterator[Row]:
    """The corrections in today's names of the labels, without those that would bring a label back.

    A relabel applies if it came after the correction, or if the server still had a label that the task has lost.
    """
    kind, paired = KINDS[base.rows.kind], "text_pair" in base.rows.train.column_names
    known, relabels = labels_in_use(base.rows), relabels_in([*history])
    times = [arrival.time for arrival in history if arrival.relabel]
    for row in rows:
        with suppress(DataError):
            checked = checked_correction(row, kind, paired)
            truth, earlier = checked[kind.truth], len(relabels) - sum(time > time_of(row) for time in times)
            for place, relabel in enumerate(relabels):
                if truth is not None and (place >= earlier or relabel.old not in known):
                    truth = kind.renamed(truth, {relabel.old: relabel.new})
            if truth is not None and known.keys() >= {*kind.labels_in(truth)}:
                yield {**checked, kind.truth: truth, "time": row["time"]}


def _fixed_since(store: Store, history: Sequence[Arrival], moment: datetime) -> dict[int, datetime]:
    """By the fingerprint of a text, when a file last gave it a truth, among the files that came after `moment`.

    A whole file counts only for the rows in which it differs from the whole file before it.
    """
    fixed: dict[int, datetime] = {}
    last_file = None
    for arrival in history:
        if arrival.time > moment and not _mark_of(arrival):
            repeated = _truths(store, last_file) if last_file and not arrival.is_edit else set[tuple[int, str]]()
            fixed |= {key: arrival.time for key, _ in _truths(store, arrival) - repeated}
        last_file = last_file if arrival.is_edit else arrival
    return fixed


def _truths(store: Store, arrival: Arrival) -> set[tuple[int, str]]:
    """The fingerprint and the truth of each of the arrival's rows."""
    tables = load_rows(store.objects, arrival.data).splits.values() if arrival.data else ()
    pairs = (zip(fingerprints(table).tolist(), map(str, truths_of(table)), strict=True) for table in tables)
    return {pair for own in pairs for pair in own}
