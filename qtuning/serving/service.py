"""Answers a request's items from one revision. It runs on the event loop, and leaves all that blocks to threads."""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qtuning.errors import InputError, QTuningError
from qtuning.inference.batcher import Batcher
from qtuning.inference.responder import Responder, questions_for
from qtuning.serving.bodies import Item, Question
from qtuning.serving.follower import Follower
from qtuning.serving.metrics import Metrics
from qtuning.store.objects import Ref

BRIEF_CHARACTERS = 2000
"""So few are tokenised on the event loop: a thread would cost more."""


class BusyError(QTuningError):
    """The waiting line is full."""


class Service:
    def __init__(self, follower: Follower, max_rows: int, max_tokens: int) -> None:
        self.follower = follower
        self.max_rows, self.max_tokens = max_rows, max_tokens
        self.waiting = self.waiting_tokens = 0
        """The rows and the tokens of all requests that are being answered."""
        self.metrics = Metrics(follower, lambda: self.waiting, lambda: self.waiting_tokens)
        self.batcher = Batcher(follower.engine.pass_tokens, self.metrics.batches.observe)

    @property
    def has_room(self) -> bool:
        return self.waiting < self.max_rows and self.waiting_tokens < self.max_tokens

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
        self._require_room(self.has_room)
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
        rows = [
            (await self._answerer(snapshots[i.task], i, place), i.text, i.text_pair) for place, i in enumerate(items)
        ]
        brief = sum(len(item.text) + len(item.text_pair or "") + 20 for item in items) < BRIEF_CHARACTERS
        questions = questions_for(rows) if brief else await asyncio.to_thread(questions_for, rows)
        self._require_room(self.waiting_tokens < self.max_tokens)  # Others may have been counted meanwhile.
        self.waiting_tokens += (tokens := sum(one.tokens for one in questions))
        try:
            results = await asyncio.wrap_future(self.batcher.submit(questions))
        finally:
            self.waiting_tokens -= tokens
        for task, count in counts.items():
            self.metrics.rows.labels(task).inc(count)
        cut = [place for place, one in enumerate(questions) if one.cut]
        return {"revision": revision.number, "results": results} | ({"cut": cut} if cut else {})

    def _require_room(self, has_room: bool) -> None:
        if not has_room:
            raise BusyError(f"{self.waiting} rows of {self.waiting_tokens} tokens are waiting. Try again in a moment.")

    async def _answerer(self, snapshot: Ref, item: Item, place: int) -> Responder:
        follower = self.follower
        answerer = follower.engine.find(snapshot.sha256) or await asyncio.to_thread(follower.answerer, snapshot)
        try:
            answerer.check_pairing(item.text_pair is not None)
        except InputError as error:
            raise InputError(f"items.{place}, for {item.task}: {error}") from error
        return answerer
