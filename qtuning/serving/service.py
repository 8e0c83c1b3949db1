"""Answers a request's items. It runs on the event loop, and leaves all that blocks to threads."""

import asyncio
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from qtuning.errors import ErasedError, InputError, NotFoundError, QTuningError
from qtuning.inference.batcher import Batcher
from qtuning.inference.responder import Responder, questions_for
from qtuning.records import Answer
from qtuning.serving.bodies import BODY_REVISIONS, Answered, Correction, Item, Question
from qtuning.serving.follower import Follower, Loaded, Served
from qtuning.serving.metrics import Metrics
from qtuning.store.schema import Learned

if TYPE_CHECKING:
    from qtuning.serving.recorder import Recorder

BRIEF_CHARACTERS = 2000
"""A request with fewer characters is tokenised on the event loop, since a thread would cost more."""
ROUTED_AT_ONCE = 16
WAITING_FEEDBACK = 256
"""With this many requests waiting for the disk, further feedback is refused."""

Name = int | str | None
"""A revision as a client names it. None is the one that the server follows."""


class BusyError(QTuningError):
    """The waiting line is full."""


class NotStoredError(QTuningError):
    """Feedback did not reach the disk."""


class Service:
    def __init__(self, follower: Follower, max_rows: int, max_tokens: int, recorder: "Recorder | None" = None) -> None:
        self.follower, self.recorder = follower, recorder
        self.max_rows, self.max_tokens = max_rows, max_tokens
        self.waiting = self.waiting_tokens = 0
        """The rows and the tokens of all requests that are being answered."""
        self.metrics = Metrics(follower, lambda: self.waiting, lambda: self.waiting_tokens)
        self.batcher = Batcher(follower.engine.pass_tokens, self.metrics.batches.observe)
        # Each has a thread of its own, so that neither a slow disk nor a first routing holds up other answers.
        self._router, self._disk = ThreadPoolExecutor(1, "routing"), ThreadPoolExecutor(1, "feedback")
        self._waiting_feedback = 0

    @property
    def has_room(self) -> bool:
        return self.waiting < self.max_rows and self.waiting_tokens < self.max_tokens

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        model = threading.Thread(target=self.batcher.work, name="model", daemon=True)
        follower = threading.Thread(target=self.follower.follow, args=(stop,), name="follower", daemon=True)
        helpers = [follower]
        if self.recorder:
            arguments = stop, self.metrics.unrecorded.inc
            helpers.append(threading.Thread(target=self.recorder.work, args=arguments, name="recorder", daemon=True))
        for thread in (model, *helpers):
            thread.start()
        try:
            yield
        finally:
            stop.set()
            self.batcher.close()
            model.join()
            for pool in (self._router, self._disk):
                pool.shutdown(wait=False, cancel_futures=True)
            for thread in helpers:
                thread.join(timeout=5)  # It may be waiting for a store or a disk that is gone.

    async def keep_feedback(self, items: list[Correction]) -> None:
        if self.recorder is None:
            raise NotFoundError("This server takes no feedback. Start it with --record DIR.")
        if self._waiting_feedback >= WAITING_FEEDBACK:
            raise NotStoredError(f"Feedback was refused, since {WAITING_FEEDBACK} requests wait for the disk.")
        self._waiting_feedback += 1
        try:
            await asyncio.wrap_future(self._disk.submit(self.recorder.keep_feedback, items))
        except OSError as error:
            raise NotStoredError(f"Feedback cannot be stored: {error}") from error
        finally:
            self._waiting_feedback -= 1
        for task, count in Counter(item.task for item in items).items():
            self.metrics.feedback.labels(task).inc(count)

    async def answer(self, question: Question) -> dict[str, Any]:
        """Answers a request. While there is any room, one of any size is let in, so that a large one is not starved."""
        self._require_room(self.has_room)
        self.waiting += len(question.items)
        try:
            return await self._answer(question)
        finally:
            self.waiting -= len(question.items)

    async def _answer(self, question: Question) -> dict[str, Any]:
        """Answers from the served revision. If an erasure interferes, it waits for the next one and starts again."""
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
        tasks = [item.task for item in items]
        for name, at in revisions.items():
            if places := [n for n, item in enumerate(items) if item.task is None and names[n] == name]:
                for place, task in zip(places, await self._route(served, name, at, places, items), strict=True):
                    tasks[place] = task
        versions = {n: revisions[names[n]].version(task) for n, task in enumerate(tasks) if task is not None}
        answers, cut = await self._run(versions, items)
        answered = [
            Answered(item, versions.get(n), revisions[names[n]].number_for(tasks[n] or ""), answers.get(n, {}))
            for n, item in enumerate(items)
        ]
        for task, count in Counter(filter(None, tasks)).items():
            self.metrics.rows.labels(task).inc(count)
        # A shadowed candidate's answers would look like drift, and would record each text twice.
        shown = [
            one
            for one, name in zip(answered, names, strict=True)
            if (served.current.tasks.get(one.version.task) == one.version if one.version else name is None)
        ]
        self.metrics.answers.count(shown)
        if self.recorder:
            self.metrics.unrecorded.inc(self.recorder.note(shown))
        return _reply(answered) | ({"cut": cut} if cut else {})

    async def _route(
        self, served: Served, name: Name, at: Loaded, places: list[int], items: list[Item]
    ) -> list[str | None]:
        """Finds these items' tasks, a few at a time, so that requests take turns and an abandoned one ends early."""
        texts, found = [(items[place].text, items[place].text_pair) for place in places], []
        route = partial(self.follower.route, served, None if name is None else str(name), at)
        for start in range(0, len(texts), ROUTED_AT_ONCE):
            found += await asyncio.wrap_future(self._router.submit(route, texts[start : start + ROUTED_AT_ONCE]))
        return found

    async def _run(self, versions: dict[int, Learned], items: list[Item]) -> tuple[dict[int, Answer], list[int]]:
        """By place, the answers of the items that have a version; and the places of those that were cut."""
        if not versions:
            return {}, []
        rows = [
            (await self._answerer(version, items[place], place), items[place].text, items[place].text_pair)
            for place, version in versions.items()
        ]
        brief = sum(len(item.text) + len(item.text_pair or "") + 20 for item in items) < BRIEF_CHARACTERS
        questions = questions_for(rows) if brief else await asyncio.to_thread(questions_for, rows)
        self._require_room(self.waiting_tokens < self.max_tokens)  # Others may have been counted meanwhile.
        self.waiting_tokens += (tokens := sum(one.tokens for one in questions))
        try:
            answers = await asyncio.wrap_future(self.batcher.submit(questions))
        finally:
            self.waiting_tokens -= tokens
        cut = [place for place, one in zip(versions, questions, strict=True) if one.cut]
        return dict(zip(versions, answers, strict=True)), cut

    async def _revisions(self, served: Served, names: list[Name], items: list[Item]) -> dict[Name, Loaded]:
        """Resolves the named revisions from one head, so that no request sees a tag both before and after a move."""
        tasks: defaultdict[Name, dict[str, None]] = defaultdict(dict)
        for name, item in zip(names, items, strict=True):
            tasks[name].update({} if item.task is None else {item.task: None})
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

    async def _answerer(self, version: Learned, item: Item, place: int) -> Responder:
        follower, snapshot = self.follower, version.snapshot
        answerer = follower.engine.find(snapshot.sha256) or await asyncio.to_thread(follower.answerer, snapshot)
        try:
            answerer.check_pairing(item.text_pair is not None)
        except InputError as error:
            raise InputError(f"items.{place}, for {version.task}: {error}") from error
        return answerer


def _reply(answered: list[Answered]) -> dict[str, Any]:
    """The JSON reply. Its revision is the latest that answered an item with none of its own, or else any item."""
    plain = [one.revision for one in answered if one.item.revision is None]
    revision, results = max(plain or [one.revision for one in answered]), []
    for item, version, number, answer in answered:
        result: dict[str, Any] = {} if item.id is None else {"id": item.id}
        if item.task is None:
            result["task"] = version and version.task
        result |= answer
        if item.revision is not None or number != revision:
            result["revision"] = number
        results.append(result)
    return {"revision": revision, "results": results}
