"""The two values of `queue.use`: what a task takes from the stream's memory, and what it leaves there."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import torch

from qtuning.models.backbone import Backbone
from qtuning.prompts.attended_queue import AttendedQueue
from qtuning.prompts.composer import Composer
from qtuning.prompts.directions import carried
from qtuning.prompts.prompt import interpolate
from qtuning.prompts.retention import Retention
from qtuning.prompts.start_queue import MAX_LINEAGE, Entry, StartQueue
from qtuning.readouts.protocols import Learner
from qtuning.records import Eviction, Influence, TriedStart
from qtuning.settings.method import MethodSettings
from qtuning.training.hyperparameters import updates_for
from qtuning.training.initialisation import new_composer, new_prefix, seeded
from qtuning.training.sampler import Sampler
from qtuning.training.starts import choose, nearest_entry, trial_losses, trial_size
from qtuning.training.task import Task

HALF_WAY_EXAMPLES, DECAY = 30, 0.1
"""On an encoder, a prompt from n examples is stored n / (n + 30) of the way from its start, since few give a noisy one.

It then decays by a tenth towards the origin, so that it stays bounded on an endless stream.
"""


class Run(NamedTuple):
    """One task's training, before it has a prompt."""

    backbone: Backbone
    task: Task
    settings: MethodSettings
    learner: Learner
    sampler: Sampler

    @property
    def unlearns(self) -> bool:
        """Whether rows were corrected or dropped. The task's old prompt is then neither a start nor a teacher."""
        return self.task.edit is not None and self.task.edit.changes.takes_back


class NextMemory(NamedTuple):
    stored: bytes
    queue_tokens: int
    influences: tuple[Influence, ...]


class QueueUse(Protocol):
    composer: Composer
    retention: Retention | None = None
    lineage: tuple[str, ...] = ()
    """The task whose prompt this one starts from, then the task that that one started from, and so on."""
    tried: tuple[TriedStart, ...] = ()

    def next_memory(self) -> NextMemory:
        """The memory with the trained prompt added."""

    def same_memory(self) -> NextMemory:
        """The memory after a task that answers without a prompt."""


class Attending(QueueUse):
    """The paper's method: the model reads the shared prefix and the older prompts before the new one."""

    def __init__(self, memory: bytes | None, run: Run) -> None:
        backbone, task, settings, learner, sampler = run
        if memory is None:
            queue = AttendedQueue(torch.empty(0, backbone.width), new_prefix(backbone, settings))
        else:
            queue = AttendedQueue.from_bytes(memory)
        self.queue, self.name = queue, task.name
        self.composer = new_composer(backbone, settings, len(sampler.sample), queue.prefix, queue.tokens)
        retains = queue.evictions and len(queue.prefix) and settings.retention.weight and not run.unlearns
        if retains and queue.previous is not None:
            outputs = learner.fit(self.composer.frozen(), sampler.sample).log_probabilities
            teacher = queue.previous.to(backbone.device)
            self.retention = Retention(outputs, teacher, sampler.sample.examples, settings.retention.weight)

    @torch.no_grad()
    def next_memory(self) -> NextMemory:
        """Of the MLP only the output is kept, and the queue keeps the unweighted prompts."""
        prompt, tokens, sources = self.composer(), self.composer.grown_queue(), (*self.queue.sources, self.name)
        after = AttendedQueue(tokens, prompt.tokens[: -len(tokens)].clone(), sources, self.queue.evictions, prompt)
        return NextMemory(after.to_bytes(), len(tokens), self.composer.influences(sources))

    def same_memory(self) -> NextMemory:
        return NextMemory(self.queue.to_bytes(), len(self.queue.tokens), ())


class Starting(QueueUse):
    """The new prompt is initialised from one whole prompt of the queue, and the model reads no other."""

    def __init__(self, memory: bytes | None, run: Run) -> None:
        backbone, task, settings, learner, sampler = self.run = run
        queue = StartQueue(new_prefix(backbone, settings)) if memory is None else StartQueue.from_bytes(memory)
        self.composer = new_composer(backbone, settings, len(sampler.sample), queue.prefix)
        self.origin = Entry((), queue.origin or self.composer.own_parts())
        self.queue = replace(queue.without(task.name) if run.unlearns else queue, origin=self.origin.parts)
        self.key = learner.key(sampler.sample)

        self.start = self._choose([one for one in queue.entries if not (run.unlearns and task.name in one.lineage)])
        if self.start is not self.origin:
            # An MLP that is drawn as the last task's was would push the tokens the same way, task after task.
            with seeded(settings.seed + queue.evictions + len(queue.entries), backbone.device):
                self.composer = new_composer(backbone, settings, len(sampler.sample), queue.prefix)
        self.composer.start_from(self.start.parts)
        self.lineage = self.start.lineage

    def next_memory(self) -> NextMemory:
        name, length, prompt = self.run.task.name, self.run.settings.prompt.length, self.composer.frozen().to("cpu")
        parts = self.composer.own_parts()
        if self.key is not None:
            examples = len(self.run.sampler.sample)
            parts = interpolate(self.start.parts, parts, examples / (examples + HALF_WAY_EXAMPLES))
            parts = interpolate(parts, self.origin.parts, DECAY)
        entry = Entry((name, *self.lineage)[:MAX_LINEAGE], parts, self.key)
        after = replace(self.queue, prefix=prompt.tokens[:-length].clone(), entries=(*self.queue.entries, entry))
        return NextMemory(after.to_bytes(), after.token_count, self.composer.influences((name,)))

    def same_memory(self) -> NextMemory:
        return NextMemory(self.queue.to_bytes(), self.queue.token_count, ())

    def _choose(self, entries: list[Entry]) -> Entry:
        if not (entries and self.run.settings.prompt.warm_start):
            return self.origin
        if self.key is not None:
            return nearest_entry(entries, self.key, self.run.task.name) or self.origin
        return self._best_by_loss([self.origin, *entries])

    def _best_by_loss(self, entries: list[Entry]) -> Entry:
        backbone, _, settings, learner, sampler = self.run
        batch_size, losses = settings.train.batch_size, []
        read = updates_for(backbone, settings, sampler.epoch_size) * min(batch_size, len(sampler.rows.table))
        examples = sampler.sample.examples[: trial_size(read, len(entries))]
        for entry in entries:
            self.composer.start_from(entry.parts)
            losses.append(trial_losses(learner, self.composer.frozen(), examples, batch_size))
        best = entries[choose(torch.stack(losses), [len(entry.lineage) for entry in entries])]
        self.tried = tuple(
            TriedStart(source=next(iter(entry.lineage), None), loss=loss.mean().item(), chosen=entry is best)
            for entry, loss in zip(entries, losses, strict=True)
        )
        return best


def use_queue(memory: bytes | None, run: Run) -> QueueUse:
    return Starting(memory, run) if run.settings.queue.use == "start" else Attending(memory, run)


def make_room(memory: bytes | None, settings: MethodSettings) -> tuple[bytes | None, Eviction | None]:
    """Runs De-Q if the queue is full. A new stream has no memory."""
    if memory is None:
        return None, None
    size, method, seed = settings.queue.size, settings.queue.eviction, settings.seed
    cut: StartQueue | AttendedQueue
    if settings.queue.use == "start":
        cut, eviction = StartQueue.from_bytes(memory).evict(size=size, method=method, seed=seed)
    else:
        queue = AttendedQueue.from_bytes(memory)
        cut, eviction = queue.evict(size=size, method=method, rescale=settings.queue.rescale, seed=seed)
    return (memory if eviction is None else carried(memory, cut.to_bytes())), eviction
