"""Keeps texts, answers and feedback in a recording. No answer waits for the disk, and all feedback does."""

import logging
import shutil
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from qtuning.errors import DataError, InputError, QTuningError
from qtuning.operations.recording.corrections import checked_correction
from qtuning.operations.recording.folder import UNROUTED, Recording, remember
from qtuning.operations.recording.journal import Row
from qtuning.operations.recording.sweep import Sweeper, erased_in
from qtuning.serving.bodies import Answered, Correction
from qtuning.serving.follower import Follower, Loaded, Served
from qtuning.tasks.kinds import KINDS, kind_of_answer
from qtuning.tasks.limits import FIELD_CHARACTERS

WRITE_SECONDS, TRIM_SECONDS = 0.25, 60.0
WAITING_CHARACTERS = 2**24
"""While more than this waits for the disk, further texts are not recorded."""
FEEDBACK_RESERVE = 2**26
"""No traffic is written while the disk has fewer bytes free, so that feedback still finds room."""

log = logging.getLogger("qtuning.serve")


class Recorder:
    def __init__(self, follower: Follower, recording: Recording, most_bytes: int, max_age: timedelta) -> None:
        self.follower, self.recording = follower, recording
        self.most_bytes, self.max_age = most_bytes, max_age
        self._sweeper = Sweeper(follower.workspace.store, recording, follower.served.head.revision)
        self._waiting = deque[Answered]()
        self._noted_size = self._taken_size = 0
        """Their difference is what waits. Only the event loop adds to the first, and only `work` to the second."""
        self._failing: set[str] = set()
        remember(follower.workspace, recording)

    def note(self, answered: Sequence[Answered]) -> int:
        """Returns at once, with the number of texts that found no room to wait."""
        if self._noted_size - self._taken_size > WAITING_CHARACTERS:
            return len(answered)
        self._noted_size += sum(map(_size, answered))
        self._waiting.extend(answered)
        return 0

    def work(self, stop: threading.Event, on_lost: Callable[[int], None]) -> None:
        """Writes until it is stopped, and once more then. `on_lost` is told how many texts could not be written."""
        next_trim, stopping = 0.0, False
        while not stopping:
            stopping = stop.wait(WRITE_SECONDS)
            if self._waiting or time.monotonic() >= next_trim:
                with self._logged("Texts cannot be recorded"):
                    self._write(on_lost)
                next_trim = time.monotonic() + TRIM_SECONDS
            with self._logged("Erased rows cannot be dropped from the recording"):
                self._sweeper.sweep(self.follower.served.head.revision)

    def keep_feedback(self, items: Sequence[Correction]) -> None:
        """Returns once the corrections are on the disk. One bad item refuses all.

        They are checked under the lock, so that an erasure either sweeps them or is known by then.
        """
        with self.recording.feedback.locked():
            served, by_task = self.follower.served, defaultdict[str, list[Row]](list)
            for place, item in enumerate(items):
                try:
                    row = _checked(served, item)
                except DataError as error:
                    raise InputError(f"items.{place}, for {item.task}: {error}") from error
                by_task[item.task].append(row | {"revision": served.current.number_for(item.task)})
            for task, rows in by_task.items():
                if kept := _unerased(served.head, task, rows):
                    self.recording.feedback[task].append(kept, durable=True)

    def _write(self, on_lost: Callable[[int], None]) -> None:
        taken = [self._waiting.popleft() for _ in range(len(self._waiting))]
        self._taken_size += sum(map(_size, taken))
        head, by_task = self.follower.served.head, defaultdict[str, list[Row]](list)
        for one in taken:
            is_erased = one.version and one.version.snapshot.key in head.revision.objects.erased
            if one.item.text.strip() and _size(one) <= FIELD_CHARACTERS and not is_erased:
                by_task[one.version.task if one.version else UNROUTED].append(_row(one))
        try:
            with self.recording.traffic.locked():
                try:
                    if by_task and shutil.disk_usage(self.recording.root).free < FEEDBACK_RESERVE:
                        raise OSError("The disk is nearly full, and what is left is kept for feedback.")
                    for task in [*by_task]:
                        if kept := _unerased(head, task, by_task[task]):
                            self.recording.traffic[task].append(kept, durable=False)
                        del by_task[task]
                finally:
                    self.recording.trim(self.most_bytes, self.max_age)
        finally:
            on_lost(sum(map(len, by_task.values())))

    @contextmanager
    def _logged(self, complaint: str) -> Iterator[None]:
        """Swallows a failure, and logs it once and not at every turn."""
        try:
            yield
        except Exception as error:
            if complaint not in self._failing:
                foreseen = isinstance(error, OSError | QTuningError)
                log.warning("%s: %s", complaint, error, exc_info=None if foreseen else error)
            self._failing.add(complaint)
        else:
            self._failing.discard(complaint)


def _checked(served: Served, item: Correction) -> Row:
    version = served.current.version(item.task)
    if (task := served.tasks.get(version)) is None:
        raise OSError(f"The snapshot of {item.task} is damaged, so its labels are unknown.")
    kind = KINDS[task.kind]
    row = checked_correction(item.model_dump(), kind, task.paired)
    if unknown := [label for label in kind.labels_in(row[kind.truth]) if label not in task.labels]:
        raise DataError(
            f"It has no label {unknown[0][:100]!r}. /v1/tasks lists its labels, and `qtuning add --append` adds one."
        )
    return row


def _unerased(head: Loaded, task: str, rows: list[Row]) -> list[Row]:
    is_erased = erased_in(head.revision, task)
    return [row for row in rows if not is_erased(row)] if is_erased else rows


def _size(one: Answered) -> int:
    """In characters, with about what its answer takes in memory."""
    return len(one.item.text) + len(one.item.text_pair or "") + 200 + 50 * len(one.answer.get("probabilities", ()))


def _row(one: Answered) -> Row:
    """The answer is nested under a name that no reader takes for the truth, so no task learns or is scored on it."""
    prediction: dict[str, Any] = {key: value for key, value in one.answer.items() if key != "probabilities"}
    if one.answer and (kind := kind_of_answer(one.answer)).has_labels:
        prediction["confidence"] = round(max(kind.rivals(one.answer)), 4)
    texts = one.item.model_dump(include={"text", "text_pair"}, exclude_none=True)
    return {**texts, "prediction": prediction or None, "revision": one.revision}
