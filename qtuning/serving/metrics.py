"""What Prometheus scrapes. docs/serving.md lists the names."""

import threading
from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from qtuning.records import Answer
from qtuning.serving.bodies import Answered
from qtuning.serving.follower import Follower
from qtuning.tasks.kinds import kind_of_answer

MOST_TASKS = 100
MOST_LABELS, MOST_LABELS_OF_A_TASK = 1000, 100
"""Tasks and labels that come later are counted together as OTHER, so that the number of series is bounded."""
OTHER, NO_LABEL = "(other)", "(none)"
CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Metrics:
    def __init__(self, follower: Follower, waiting: Callable[[], int], tokens: Callable[[], int]) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("qtuning_requests", "Requests to /v1/predict.", ["status"], registry=own)
        self.rows = Counter("qtuning_rows", "Rows answered.", ["task"], registry=own)
        self.seconds = Histogram("qtuning_request_seconds", "Time to answer a request.", registry=own)
        self.batches = Histogram(
            "qtuning_batch_rows", "Rows in each batch.", buckets=(1, 2, 4, 8, 16, 32, 64, 128), registry=own
        )
        self.feedback = Counter("qtuning_feedback", "Corrections accepted.", ["task"], registry=own)
        self.unrecorded = Counter("qtuning_unrecorded", "Texts that the recording had to leave out.", registry=own)
        self.answers = AnswerMetrics(follower, own)
        gauges: list[tuple[str, str, Callable[[], float]]] = [
            ("waiting_rows", "Rows of the requests that are being answered.", waiting),
            ("waiting_tokens", "Their tokens.", tokens),
            ("cached_prompts", "Snapshots that are ready on the backbone.", lambda: len(follower.engine.ready)),
            ("revision", "The revision that answers by default.", lambda: follower.served.current.number),
            ("store_ok", "1 while the store answers and is intact.", lambda: follower.health().store == "ok"),
            ("stopped_tasks", "Tasks that an erasure has stopped.", lambda: len(follower.served.stopped)),
        ]
        for name, meaning, read in gauges:
            Gauge(f"qtuning_{name}", meaning, registry=own).set_function(read)


class AnswerMetrics:
    """Counts the labels, the `unsure` flags and the confidence of answers, in a bounded number of series."""

    def __init__(self, follower: Follower, registry: CollectorRegistry) -> None:
        self.follower = follower
        self.by_label = Counter("qtuning_answers", "Labels given.", ["task", "label"], registry=registry)
        self.unsure = Counter("qtuning_unsure", "Answers that were flagged as unsure.", ["task"], registry=registry)
        self.confidence = Histogram(
            "qtuning_confidence", "The answer's probability.", ["task"], buckets=CONFIDENCES, registry=registry
        )
        self.unrouted = Counter("qtuning_unrouted", "Texts for which routing found no task.", registry=registry)
        self._labels: dict[str, set[str]] = {}
        """For each task that has its own series, the labels that have theirs."""
        self._lock = threading.Lock()
        follower.after_switch = self._drop_unserved

    def count(self, answered: Iterable[Answered]) -> None:
        with self._lock:
            served = self.follower.served.current.tasks
            for _, version, _, answer in answered:
                if version is None:
                    self.unrouted.inc()
                elif kind_of_answer(answer).has_labels and served.get(version.task) == version:
                    self._count(version.task, answer)

    def _count(self, task: str, answer: Answer) -> None:
        if task not in self._labels and len(self._labels) < MOST_TASKS:
            self._labels[task] = set()
        task = task if task in self._labels else OTHER
        kind = kind_of_answer(answer)
        for label in (given := kind.labels_in(kind.prediction(answer))):
            self.by_label.labels(task, label if self._has_series(task, label) else OTHER).inc()
        if not given:
            self.by_label.labels(task, NO_LABEL).inc()
        self.unsure.labels(task).inc(1 if answer.get("unsure") else 0)
        self.confidence.labels(task).observe(max(kind.rivals(answer)))

    def _has_series(self, task: str, label: str) -> bool:
        """Whether the label has its own series. It gets one here if there is still room."""
        if (own := self._labels.get(task)) is None:
            return False
        if label not in own and len(own) < MOST_LABELS_OF_A_TASK and sum(map(len, self._labels.values())) < MOST_LABELS:
            own.add(label)
        return label in own

    def _drop_unserved(self) -> None:
        """Removes the series of tasks and labels that are no longer served, since a label may have been erased."""
        with self._lock:
            served = {task.name: task.labels for task in self.follower.served.tasks.values()}
            for task, labels in [*self._labels.items()]:
                if task not in served:
                    del self._labels[task]
                    for label in {*labels, OTHER, NO_LABEL}:
                        self.by_label.remove(task, label)
                    self.unsure.remove(task)
                    self.confidence.remove(task)
                    continue
                for label in labels.difference(served[task]):
                    labels.remove(label)
                    self.by_label.remove(task, label)
