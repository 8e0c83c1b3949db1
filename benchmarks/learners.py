"""qtuning and the paper's baselines, all through the one training loop."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import torch
from torch import Tensor

from benchmarks.streams import Task
from qtuning.inference.answerer import Answerer
from qtuning.learning.composer import Composer
from qtuning.learning.loop import fit
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Backbone, Example, Readout
from qtuning.learning.sampler import Sampler
from qtuning.operations.ingest.builders import first_memory, new_composer, rates_for, seeded, tuning_for, updates_for
from qtuning.operations.ingest.trainer import make_room, train
from qtuning.readouts.readout import new_readout
from qtuning.records import Scores
from qtuning.settings import Settings
from qtuning.settings.recipes import RECIPES


@dataclass(frozen=True)
class Learned:
    scores: Callable[[pa.Table], Scores]
    trained_numbers: int
    stored_bytes: int


@dataclass
class Queue:
    """The product's own path. Settings turn it into the ablations and most of the baselines."""

    backbone: Backbone
    settings: Settings
    memory: bytes | None = None

    def learn(self, task: Task) -> Learned:
        memory, _ = make_room(self.memory, self.settings)
        trained = train(self.backbone, memory, task.name, "classification", task.train, task.train[:0], self.settings)
        self.memory, snapshot = trained.memory, trained.snapshot
        return Learned(
            lambda table: Answerer(self.backbone, snapshot).score(table),
            trained.report.trained_parameters,
            len(snapshot),
        )


@dataclass
class OnePrompt:
    """One prompt, trained on through all tasks. An old task keeps its readout, but gets the newest prompt."""

    backbone: Backbone
    settings: Settings
    composer: Composer | None = None

    def learn(self, task: Task) -> Learned:
        with seeded(self.settings.seed, self.backbone.device):
            readout = new_readout(self.backbone, "classification", task.train, self.settings)
            self._fit(
                readout, Sampler(task.train, readout.encode, RECIPES[self.settings.recipe].pool_rows), [len(task.train)]
            )
        return self._learned(readout)

    def _fit(self, readout: Readout, sampler: Sampler, rows: list[int]) -> None:
        backbone, settings = self.backbone, self.settings
        self.composer = self.composer or new_composer(backbone, first_memory(backbone, settings), settings)
        updates = sum(updates_for(backbone, settings, count) for count in rows)
        descent = tuning_for(backbone, settings).descent
        options = {"rates": rates_for(backbone, settings), "updates": updates, "batch_size": settings.train.batch_size}
        fit(backbone, self.composer, readout, sampler, RECIPES[settings.recipe], descent=descent, **options)

    def _learned(self, readout: Readout) -> Learned:
        @torch.no_grad()
        def scores(table: pa.Table) -> Scores:
            return readout.score(self.backbone.prepare(self.composer()), table)

        own = sum(tensor.numel() for tensor in readout.parameters())
        return Learned(scores, own + sum(tensor.numel() for tensor in self.composer.parameters()), 4 * own)


class MultiTask(OnePrompt):
    """One prompt trained on all tasks at once, for as many steps as they get apart. It needs all the data."""

    def learn_all(self, tasks: Sequence[Task]) -> list[Learned]:
        with seeded(self.settings.seed, self.backbone.device):
            readouts = [new_readout(self.backbone, "classification", task.train, self.settings) for task in tasks]
            samplers = [
                Sampler(task.train, readout.encode, RECIPES[self.settings.recipe].pool_rows)
                for task, readout in zip(tasks, readouts, strict=True)
            ]
            mixture = Mixture(readouts, samplers, random.Random(self.settings.seed))
            self._fit(mixture, mixture, [len(task.train) for task in tasks])
        return [self._learned(readout) for readout in readouts]


class Mixture:
    """Stands for the sampler and the readout of many tasks. Each step takes its batch from one of them."""

    def __init__(self, readouts: list[Readout], samplers: list[Sampler], draw: random.Random) -> None:
        self.readouts = readouts
        self.samplers = samplers
        self.draw = draw
        self.current = readouts[0]
        self.pool = [sampler.pool for sampler in samplers]

    def batches(self, size: int) -> Iterator[list[Example]]:
        tasks = [
            (readout, sampler.batches(size)) for readout, sampler in zip(self.readouts, self.samplers, strict=True)
        ]
        while True:
            for readout, batches in self.draw.sample(tasks, len(tasks)):
                self.current = readout
                yield next(batches)

    def vary(self, examples: Sequence[Example]) -> Sequence[Example]:
        """The loop looks this up before it draws the batch, which is what chooses the readout."""
        return self.current.vary(examples)

    def parameters(self) -> list[Tensor]:
        return [tensor for readout in self.readouts for tensor in readout.parameters()]

    def calibrate(self, prompt: Prompt, pools: list[list[Example]]) -> None:
        for readout, pool in zip(self.readouts, pools, strict=True):
            readout.calibrate(prompt, pool)

    def __getattr__(self, name: str) -> object:
        return getattr(self.current, name)
