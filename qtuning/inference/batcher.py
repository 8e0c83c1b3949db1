"""One thread runs the model, in short passes. Whatever arrived during one pass can join the next.

Passes take turns between two orders. One is for the requests that it can finish, the smallest first, so that a short
request waits for at most one pass of a long one. The other is for the oldest, so that a long request is never starved.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from qtuning.inference.responder import Question, answer_questions
from qtuning.records import Answer


@dataclass(eq=False)
class Work:
    questions: Sequence[Question]
    tokens: int
    """The tokens of the questions that have no answer yet."""
    answers: list[Answer] = field(default_factory=list)
    result: Future[list[Answer]] = field(default_factory=Future)


Share = tuple[Work, Sequence[Question]]


class Batcher:
    def __init__(self, pass_tokens: int, on_batch: Callable[[int], None]) -> None:
        """A pass has at most `pass_tokens`, or is one row. `on_batch` is told how many rows each has."""
        self.pass_tokens, self.on_batch = pass_tokens, on_batch
        self._line: list[Work] = []
        self._changed = threading.Condition()
        self._closed = self._shortest_first = False

    def submit(self, questions: Sequence[Question]) -> Future[list[Answer]]:
        """Queues the questions. Cancelling the future drops those that have not been run."""
        work = Work(questions, sum(question.tokens for question in questions))
        with self._changed:
            self._line.append(work)
            self._changed.notify()
        return work.result

    def close(self) -> None:
        """`work` returns once it has answered all that came before."""
        with self._changed:
            self._closed = True
            self._changed.notify()

    def work(self) -> None:
        while shares := self._next_pass():
            self._answer(shares)

    def _next_pass(self) -> list[Share]:
        with self._changed:
            while not (line := [work for work in self._line if not work.result.done()]) and not self._closed:
                self._line = []
                self._changed.wait()
            self._line = [*line]
        short = sorted((work for work in line if work.tokens <= self.pass_tokens), key=lambda work: work.tokens)
        self._shortest_first = bool(short) and not self._shortest_first
        shares: list[Share] = []
        room = self.pass_tokens
        for work in short if self._shortest_first else line:
            taken: list[Question] = []
            for question in work.questions[len(work.answers) :]:
                if question.tokens > room and (shares or taken):
                    break
                taken.append(question)
                room -= question.tokens
            shares += [(work, taken)] * bool(taken)
        return shares

    def _answer(self, shares: list[Share]) -> None:
        """If a pass fails, each request runs alone, so that one's fault is not another's."""
        questions = [question for _, own in shares for question in own]
        try:
            answers = iter(answer_questions(questions))
        except Exception as error:
            if len(shares) == 1:
                with suppress(InvalidStateError):  # It was cancelled meanwhile.
                    shares[0][0].result.set_exception(error)
                return
        else:
            self.on_batch(len(questions))
            for work, own in shares:
                work.answers += islice(answers, len(own))
                work.tokens -= sum(question.tokens for question in own)
                if len(work.answers) == len(work.questions):
                    with suppress(InvalidStateError):
                        work.result.set_result(work.answers)
            return
        for share in shares:  # Outside the handler, whose traceback would hold on to the failed pass's memory.
            self._answer([share])
