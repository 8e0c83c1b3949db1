"""Answers a request's items. It runs on the event loop, and leaves all that blocks to threads."""

import asyncio
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qtuning.errors import ErasedError, InputError, QTuningError
from qtuning.inference.batcher import Batcher
from qtuning.inference.responder import Responder, questions_for
from qtuning.records import Answer
from qtuning.serving.bodies import BODY_REVISIONS, Item, Question
from qtuning.serving.follower import Follower, Loaded, Served
from qtuning.serving.metrics import Metrics
from qtuning.store.objects import Ref

BRIEF_CHARACTERS = 2000
"""A request with fewer characters is tokenised on the event loop, since a thread would cost more."""

Name = int | str | None
"""A revision as a client names it. None is the one that the server follows."""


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
        """A request that meets an erasure before the server has switched waits for the switch, and starts again."""
        while True:
            served = self.follower.served
            try:
                return await self._answer_from(served, question)
            except ErasedError:
                if not self.follower.is_behind_an_erasure(served.head):
                    raise
                await asyncio.to_thread(self.follower.catch_up, served)

    async def _answer_from(self, served: Served, question: Question) -> dict[str, Any]:
        items = question.items
        names = [question.revision if item.revision is None else item.revision for item in items]
        revisions = await self._revisions(served, names, items)
        versions = [revisions[name].version(item.task) for name, item in zip(names, items, strict=True)]
        rows = [
            (await self._answerer(versions[place].snapshot, item, place), item.text, item.text_pair)
            for place, item in enumerate(items)
        ]
        brief = sum(len(item.text) + len(item.text_pair or "") + 20 for item in items) < BRIEF_CHARACTERS
        questions = questions_for(rows) if brief else await asyncio.to_thread(questions_for, rows)
        self._require_room(self.waiting_tokens < self.max_tokens)  # Others may have been counted meanwhile.
        self.waiting_tokens += (tokens := sum(one.tokens for one in questions))
        try:
            results = await asyncio.wrap_future(self.batcher.submit(questions))
        finally:
            self.waiting_tokens -= tokens
        for task, count in Counter(item.task for item in items).items():
            self.metrics.rows.labels(task).inc(count)
        self.metrics.answers.count(zip(versions, results, strict=True))
        numbers = [revisions[name].number_for(item.task) for name, item in zip(names, items, strict=True)]
        cut = [place for place, one in enumerate(questions) if one.cut]
        return _reply(items, numbers, results) | ({"cut": cut} if cut else {})

    async def _revisions(self, served: Served, names: list[Name], items: list[Item]) -> dict[Name, Loaded]:
        """All are read from one head, so that no request sees a tag both before and after it has moved."""
        tasks: defaultdict[Name, dict[str, None]] = defaultdict(dict)
        for name, item in zip(names, items, strict=True):
            tasks[name][item.task] = None
        if len(tasks) > BODY_REVISIONS:
            raise InputError(f"The items name more than {BODY_REVISIONS} revisions. Send them in parts.")
        found: dict[Name, Loaded] = {}
        for name, own in tasks.items():
            if name is None or (served.current is served.head and name == served.head.number):
                found[name] = served.current
            else:
                found[name] = await asyncio.to_thread(self.follower.named, served, str(name), own)
        return found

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


def _reply(items: list[Item], numbers: list[int], answers: list[Answer]) -> dict[str, Any]:
    """The reply's revision is the latest that answered, of the items that named none if there are any."""
    plain = [number for number, item in zip(numbers, items, strict=True) if item.revision is None]
    revision, results = max(plain or numbers), []
    for item, number, answer in zip(items, numbers, answers, strict=True):
        result: dict[str, Any] = {**answer} if item.id is None else {"id": item.id, **answer}
        if item.revision is not None or number != revision:
            result["revision"] = number
        results.append(result)
    return {"revision": revision, "results": results}
