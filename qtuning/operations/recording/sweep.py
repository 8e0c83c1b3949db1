"""Carries the log's erasures, and its forgotten tasks, over to a recording."""

from collections.abc import Callable
from functools import partial

from qtuning.operations.exclusions import erased_test
from qtuning.operations.recording.corrections import TRUTHS
from qtuning.operations.recording.folder import UNROUTED, Recording
from qtuning.operations.recording.journal import Row, time_of
from qtuning.store.local import read_note, write_note
from qtuning.store.revision import Revision
from qtuning.store.schema import Entry
from qtuning.store.store import Store
from qtuning.tasks.kinds import prediction
from qtuning.tasks.options import INPUTS


class Sweeper:
    """Reads each entry of the log once. A note in the recording says how far, for servers that start later."""

    def __init__(self, store: Store, recording: Recording, head: Revision) -> None:
        self.store, self.recording = store, recording
        self._note, self._stream = recording.traffic.folder / ".swept", store.log.get(0).operation
        note = read_note(self._note) or {}
        self.swept: int | None = min(note["revision"], head.number) if note.get("stream") == self._stream else None
        """The last revision that has been applied. None where the rows may be from another stream."""
        if not (recording.traffic.by_task() or recording.feedback.by_task()):
            self.swept = head.number
        self._noted: int | None = None

    def sweep(self, head: Revision) -> None:
        if self.swept != head.number:
            entries = [*self.store.log.chain((self.swept or 0) + 1, head.number)]
            erased = {entry.task: entry for entry in entries if entry.kind == "erase" and self._took_task(entry)}
            gone = {one.task: one for one in entries if one.kind == "forget" or erased.get(one.task) == one}
            by_row = self.swept is None or any(entry.kind == "erase" for entry in entries)
            if gone or by_row:
                self.recording.drop(partial(_doom, head, by_row, gone), partial(_doom, head, by_row, erased))
            self.swept = head.number
        if self._noted != head.number:
            write_note(self._note, {"stream": self._stream, "revision": head.number})
            self._noted = head.number

    def _took_task(self, entry: Entry) -> bool:
        """Whether this erasure was of a whole task."""
        before, after = (self.store.revision(number).excluded for number in (entry.number - 1, entry.number))
        return any(exclusion.whole_task for key, exclusion in after.items() if key not in before)


def erased_in(head: Revision, task: str) -> Callable[[Row], bool] | None:
    """The test for whether a recorded row of this task was erased, or None if no erasure covers the task."""
    if (is_erased := erased_test(head, None if task == UNROUTED else task)) is None:
        return None

    def test(row: Row) -> bool:
        texts: Row = {column: row[column] for column in INPUTS if column in row}
        truths = [row[column] for column in TRUTHS if column in row]
        truths += [prediction(row["prediction"])] if row.get("prediction") else []
        return is_erased(texts) or any(is_erased({**texts, "truth": truth}) for truth in truths)

    return test


def _doom(head: Revision, by_row: bool, gone: dict[str | None, Entry], task: str) -> Callable[[Row], bool] | None:
    """A task that is `gone` loses all rows from before that entry, and from servers that had not yet seen it."""
    is_erased, entry = erased_in(head, task) if by_row else None, gone.get(task)
    if entry is None:
        return is_erased
    return lambda row: (
        row.get("revision", 0) < entry.number or time_of(row) <= entry.time or bool(is_erased and is_erased(row))
    )
