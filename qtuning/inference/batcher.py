"""One thread runs the model. Whatever arrived during one pass goes into the next, so no row waits for a timer."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice

from qtuning.inference.answerer import Answerer, answer_mixed
from qtuning.records import Answer

BATCH_ROWS = 64

Row = tuple[Answerer, str, str | None]


@dataclass(frozen=True)
class Part:
    """Rows of one request."""

    rows: Sequence[Row]
    answers: Future[list[Answer]] = field(default_factory=Future)


class Batcher:
    def __init__(self, on_batch: Callable[[int], None]) -> None:
        """`on_batch` is told how many rows each batch has."""
        self.on_batch = on_batch
        self._line: queue.SimpleQueue[Part | None] = queue.SimpleQueue()

    def submit(self, rows: Sequence[Row]) -> Future[list[Answer]]:
        self._line.put(part := Part(rows))
        return part.answers

    def close(self) -> None:
        """`work` returns once it has answered all that came before."""
        self._line.put(None)

    def work(self) -> None:
        parts: list[Part] = []
        while part := self._line.get():
            if part.answers.set_running_or_notify_cancel():
                parts.append(part)
            if parts and (self._line.empty() or sum(len(part.rows) for part in parts) >= BATCH_ROWS):
                self._answer(parts)
                parts = []
        if parts:
            self._answer(parts)

    def _answer(self, parts: list[Part]) -> None:
        """If a batch fails, each part runs alone, so that one request's fault is not another's."""
        rows = [row for part in parts for row in part.rows]
        try:
            answers = iter(answer_mixed(rows))
        except Exception as error:
            if len(parts) == 1:
                parts[0].answers.set_exception(error)
                return
        else:
            self.on_batch(len(rows))
            for part in parts:
                part.answers.set_result(list(islice(answers, len(part.rows))))
            return
        for part in parts:  # Outside the handler, whose traceback would hold on to the failed pass's memory.
            self._answer([part])
