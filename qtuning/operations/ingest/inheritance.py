"""What a task takes from the stream's memory and leaves in it. `queue.use` says which of the two ways applies."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import torch

from qtuning.learning.choice import choose, nearest_line, start_losses
from qtuning.learning.composer import Composer
from qtuning.learning.eviction import evict
from qtuning.learning.memory import Memory
from qtuning.learning.prompt import between
from qtuning.learning.prompt_queue import LINEAGE, Entry, PromptQueue
from qtuning.learning.protocols import Backbone, Example, Readout
from qtuning.learning.retention import Retention
from qtuning.learning.starts import Starts
from qtuning.operations.ingest.builders import first_memory, new_composer, seeded, tuning_for
from qtuning.records import Eviction, Influence, TriedStart
from qtuning.settings.method import MethodSettings
from qtuning.settings.recipes import RECIPES


class Heir(NamedTuple):
    """The task that is about to be trained."""

    backbone: Backbone
    name: str
    readout: Readout
    pool: list[Example]
    settings: MethodSettings
    rows_read: int
    """By all of its updates together."""
    anew: bool
    """If so, nothing that its own old prompt learned is a start or a teacher."""


class Legacy(NamedTuple):
    memory: bytes
    queue_rows: int
    influences: tuple[Influence, ...]


class Inheritance(Protocol):
    composer: Composer
    retention: Retention | None = None
    lineage: tuple[str, ...] = ()
    """The task whose prompt it starts from, then the one that this started from, as far as they are known."""
    tried: tuple[TriedStart, ...] = ()

    def legacy(self) -> Legacy:
        """Once the composer is trained."""


class AttendedQueue(Inheritance):
    """The paper's way: the model reads the older prompts' rows. On an encoder there are warm starts beside them."""

    def __init__(self, memory: bytes | None, heir: Heir) -> None:
        backbone, name, readout, pool, settings, _, anew = heir
        self.name, self.recipe = name, RECIPES[settings.recipe]
        self.before = before = first_memory(backbone, settings) if memory is None else Memory.from_bytes(memory)
        self.composer = new_composer(backbone, before, settings)
        key = readout.key(pool) if settings.prompt.warm_start else None
        self.key, self.starts = key if key is None else key.cpu(), before.starts or Starts(self.composer.own_parts())
        if self.key is not None:
            self.starts = self.starts.without(name) if anew else self.starts
            start = None if anew else self.starts.nearest(self.key, self.recipe.starts.like)
            self.composer.start_from(start.parts if start else self.starts.origin)
            self.lineage = (start.source,) if start else ()
        retains = before.evictions and len(before.prefix) and settings.retention.weight and not anew
        if retains and before.previous is not None:
            weight = settings.retention.weight * self.recipe.retention_period
            self.retention = Retention(readout, before.previous.to(backbone.device), pool, weight)

    @staticmethod
    def make_room(memory: bytes, settings: MethodSettings) -> tuple[Memory, Eviction | None]:
        queue, seed = settings.queue, settings.seed
        return evict(
            Memory.from_bytes(memory), size=queue.size, method=queue.eviction, rescale=queue.rescale, seed=seed
        )

    def legacy(self) -> Legacy:
        after = self.composer.remember(self.before, self.name)
        if self.key is not None:
            starts = self.starts.after(self.name, self.key, self.composer.own_parts(), self.recipe.starts)
            after = replace(after, starts=starts)
        return Legacy(after.to_bytes(), len(after.queue), self.composer.influences(after.sources))


class ChosenStart(Inheritance):
    """The task starts from the whole prompt in the queue that its own rows favour. The model reads no other."""

    def __init__(self, memory: bytes | None, heir: Heir) -> None:
        backbone, self.name, self.length = heir.backbone, heir.name, heir.settings.prompt.length
        queue = PromptQueue.from_bytes(memory) if memory else PromptQueue(first_memory(backbone, heir.settings).prefix)
        unread = Memory(torch.empty(0, backbone.width), queue.prefix)
        self.composer = new_composer(backbone, unread, heir.settings)
        origin = Entry((), queue.origin or self.composer.own_parts())
        self.queue = replace(queue.without(heir.name) if heir.anew else queue, origin=origin.parts)
        others = [entry for entry in queue.entries if not (heir.anew and heir.name in entry.lineage)]
        key, self.rows = heir.readout.key(heir.pool), len(heir.pool)
        self.key, self.tuning = key if key is None else key.cpu(), tuning_for(backbone, heir.settings)
        if others and self.key is not None:  # A head needs so many rows for a trial that only one entry gets it.
            others = [nearest_line(others, self.key, heir.name)]
        start = self._best([origin, *others], heir) if others and heir.settings.prompt.warm_start else origin
        if start is not origin:
            # An MLP that is drawn as the last task's was would push the rows the same way again, task after task.
            with seeded(heir.settings.seed + queue.evictions + len(queue.entries), backbone.device):
                self.composer = new_composer(backbone, unread, heir.settings)
        self.composer.start_from(start.parts)
        self.lineage, self.start, self.origin = start.lineage, start.parts, origin.parts

    @staticmethod
    def make_room(memory: bytes, settings: MethodSettings) -> tuple[PromptQueue, Eviction | None]:
        queue = settings.queue
        return PromptQueue.from_bytes(memory).evict(size=queue.size, method=queue.eviction, seed=settings.seed)

    def _best(self, entries: list[Entry], heir: Heir) -> Entry:
        rules = RECIPES[heir.settings.recipe].starts
        fewest, most = rules.trial_rows
        rows = heir.pool[: min(most, max(fewest, int(rules.trial_share * heir.rows_read / len(entries))))]
        batch_size, losses = heir.settings.train.batch_size, []
        if together := heir.readout.trial_rows(heir.pool):
            rows, batch_size = list(together), len(together)
        for entry in entries:
            self.composer.start_from(entry.parts)
            with torch.no_grad():
                losses.append(start_losses(heir.readout, self.composer(), rows, batch_size))
        best = choose(torch.stack(losses), [len(entry.lineage) for entry in entries], rules)
        self.tried = tuple(
            TriedStart(
                source=entry.lineage[0] if entry.lineage else None, loss=loss.mean().item(), chosen=place == best
            )
            for place, (entry, loss) in enumerate(zip(entries, losses, strict=True))
        )
        return entries[best]

    @torch.no_grad()
    def legacy(self) -> Legacy:
        prompt = self.composer().to("cpu")
        parts = prompt.own_parts(self.length)
        if damping := self.tuning.damping:
            parts = between(between(self.start, parts, damping.follow(self.rows)), self.origin, damping.fade)
        entry = Entry((self.name, *self.lineage)[:LINEAGE], parts, self.key)
        after = replace(self.queue, prefix=prompt.rows[: -self.length], entries=(*self.queue.entries, entry))
        return Legacy(after.to_bytes(), after.rows, self.composer.influences((self.name,)))


WAYS: dict[str, type[AttendedQueue | ChosenStart]] = {"attend": AttendedQueue, "start": ChosenStart}
