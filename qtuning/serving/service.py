"""Answers a request's items from one revision. It runs on the event loop, and leaves all that blocks to threads."""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qtuning.errors import InputError, QTuningError
from qtuning.inference.answerer import Answerer
from qtuning.inference.batcher import BATCH_ROWS, Batcher
from qtuning.serving.bodies import Item, Question
from qtuning.serving.follower import Follower
from qtuning.serving.metrics import Metrics
from qtuning.store.objects import Ref


class BusyError(QTuningError):
    """The waiting line is full."""


class Service:
    def __init__(self, follower: Follower, max_waiting: int) -> None:
        self.follower = follower
        self.max_waiting = max_waiting
        self.waiting = 0
        """The rows of all requests that are being answered."""
        self.metrics = Metrics(follower, lambda: self.waiting)
        self.batcher = Batcher(self.metrics.batches.observe)

    @property
    def has_room(self) -> bool:
        return self.waiting < self.max_waiting

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        model = threading.Thread(target=self.batcher.work, name="model", daemon=True)
        follower = threading.Thread(target=self.follower.follow, args=(stop,), name="follower", daemon=True)
        model.start()
        follower.start()
        try:
            yield
        finally:
            stop.set()
            self.batcher.close()
            model.join()
            follower.join(timeout=5)  # It may be waiting for a store that is gone.

    async def answer(self, question: Question) -> dict[str, Any]:
        """While there is any room, a request of any size gets in, so a large one is never shut out for good."""
        if not self.has_room:
            raise BusyError(f"{self.waiting} rows are waiting already. Try again in a moment.")
        self.waiting += len(question.items)
        try:
            return await self._answer(question)
        finally:
            self.waiting -= len(question.items)

    async def _answer(self, question: Question) -> dict[str, Any]:
        revision, items = self.follower.served.current, question.items
        if question.revision not in (None, revision.number):
            revision = await asyncio.to_thread(self.follower.revision, str(question.revision))
        counts = Counter(item.task for item in items)
        snapshots = {task: revision.snapshot(task) for task in counts}
        results = []
        # A long request goes to the back of the line after each part, so that short ones get their turn.
        for start in range(0, len(items), BATCH_ROWS):
            part = enumerate(items[start : start + BATCH_ROWS], start)
            rows = [(await self._answerer(snapshots[i.task], i, place), i.text, i.text_pair) for place, i in part]
            results += await asyncio.wrap_future(self.batcher.submit(rows))
        for task, count in counts.items():
            self.metrics.rows.labels(task).inc(count)
        return {"revision": revision.number, "results": results}

    async def _answerer(self, snapshot: Ref, item: Item, place: int) -> Answerer:
        follower = self.follower
        answerer = follower.engine.find(snapshot.sha256) or await asyncio.to_thread(follower.answerer, snapshot)
        try:
            answerer.check_pairing(item.text_pair is not None)
        except InputError as error:
            raise InputError(f"items.{place}, for {item.task}: {error}") from error
        return answerer
