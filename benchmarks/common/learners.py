"""A stream of classification tasks through the product's own training."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from benchmarks.common.data import Dataset
from qtuning.inference.answerer import Answerer
from qtuning.models.backbone import Backbone
from qtuning.records import Scores
from qtuning.settings import Settings
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import train


@dataclass(frozen=True)
class Learned:
    scores: Callable[[pa.Table], Scores]
    trained_numbers: int
    stored_bytes: int


@dataclass
class Queue:
    """Learns each task on the memory that the last one left."""

    backbone: Backbone
    settings: Settings
    memory: bytes | None = None

    def learn(self, task: Dataset) -> Learned:
        memory, _ = make_room(self.memory, self.settings)
        trained = train(self.backbone, memory, Task(task.name, "classification", task.train), self.settings)
        self.memory, snapshot = trained.memory, trained.snapshot
        return Learned(
            lambda table: Answerer(self.backbone, snapshot).score(table),
            trained.report.trained_parameters,
            len(snapshot),
        )
