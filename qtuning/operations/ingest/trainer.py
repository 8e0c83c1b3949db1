"""Learns one task: from the stream's memory and the task's rows to a snapshot and the next memory."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

import pyarrow as pa
import torch

from qtuning.errors import TrainingError
from qtuning.learning.best_update import mean_loss
from qtuning.learning.device import device_faults
from qtuning.learning.loop import fit
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Backbone, Example, Readout, no_prompt
from qtuning.learning.snapshot import Snapshot
from qtuning.models.compatibility import resolve_settings
from qtuning.operations.ingest.builders import new_sampler, rates_for, seeded, tuning_for, updates_for
from qtuning.operations.ingest.inheritance import WAYS, Heir
from qtuning.readouts.readout import new_readout
from qtuning.records import Edit, Eviction, TaskKind, TrainingReport
from qtuning.settings.method import MethodSettings
from qtuning.settings.recipes import RECIPES
from qtuning.tasks.labels import only_among

P = ParamSpec("P")
T = TypeVar("T")

PROBE_ROWS = 16
"""The training rows on which the final loss is taken and a collapse is looked for."""


@dataclass(frozen=True)
class Trained:
    snapshot: bytes
    memory: bytes
    queue_rows: int
    report: TrainingReport


def make_room(memory: bytes | None, settings: MethodSettings) -> tuple[bytes | None, Eviction | None]:
    """Runs De-Q if the queue is full. A new stream has no memory."""
    if memory is None:
        return None, None
    cut, eviction = WAYS[settings.queue.use].make_room(memory, settings)
    return (memory if eviction is None else cut.to_bytes()), eviction


def _naming_faults(work: Callable[Concatenate[Backbone, P], T]) -> Callable[Concatenate[Backbone, P], T]:
    @wraps(work)
    def run(backbone: Backbone, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with device_faults(backbone.device):
            return work(backbone, *args, **kwargs)

    return run


@_naming_faults
def train(
    backbone: Backbone,
    memory: bytes | None,
    name: str,
    kind: TaskKind,
    train: pa.Table,
    validation: pa.Table,
    settings: MethodSettings,
    *,
    edit: Edit | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Trained:
    """`memory` comes from `make_room`. The same inputs give the same bytes on the same machine and threads.

    After an `edit` that takes rows back, nothing that the task's old prompt learned is a start or a teacher.
    """
    anew = edit is not None and edit.changes.takes_back
    settings, recipe = resolve_settings(backbone.pin, settings), RECIPES[settings.recipe]
    started, device, batch_size = time.perf_counter(), backbone.device, settings.train.batch_size
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with seeded(settings.seed, device):
        readout = new_readout(backbone, kind, train, settings)
        sampler = new_sampler(train, readout, settings)
        rows_read = updates_for(backbone, settings, sampler.rows_in_a_pass) * min(batch_size, len(train))
        heir = Heir(backbone, name, readout, sampler.pool, settings, rows_read, anew)
        inherited = WAYS[settings.queue.use](memory, heir)
        composer, share = inherited.composer, 1.0
        if edit and inherited.lineage[:1] == (name,) and not edit.changes.new_labels:
            share = min(1.0, max(recipe.starts.resumed, edit.changes.added / len(train)))
        held_out = _validation_examples(readout, validation, recipe.validation_rows)
        updates = fit(
            backbone,
            composer,
            readout,
            sampler,
            recipe,
            rates=rates_for(backbone, settings),
            descent=tuning_for(backbone, settings).descent,
            updates=updates_for(backbone, settings, sampler.rows_in_a_pass, share),
            batch_size=batch_size,
            retention=inherited.retention,
            validation=held_out,
            progress=progress,
        )
    with torch.no_grad():
        prompt = composer()
    readout.finish(prompt, sampler.pool, held_out)
    probe = sampler.pool[:PROBE_ROWS]
    loss = mean_loss(readout, prompt, probe, batch_size)
    if not torch.tensor(loss).isfinite():
        raise TrainingError(f"{name}: the trained prompt gives a loss of {loss}. Try again with a lower train.rate.")
    paired = "text_pair" in train.column_names
    values, tensors = readout.state()
    snapshot = Snapshot(kind, paired, backbone.pin.commit, settings.attention, values, prompt, tensors)
    legacy = inherited.legacy()
    collapse = _collapse_warnings(backbone, readout, prompt, probe)
    report = TrainingReport(
        steps=updates,
        loss=loss,
        trained_parameters=sum(tensor.numel() for tensor in (*composer.parameters(), *readout.parameters())),
        influences=legacy.influences,
        started_from=next(iter(inherited.lineage), None),
        lineage=inherited.lineage,
        tried=inherited.tried,
        collapsed=bool(collapse),
        warnings=readout.warnings + collapse,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        threads=torch.get_num_threads(),
        peak_memory_bytes=_peak_memory(device),
        seconds=time.perf_counter() - started,
    )
    return Trained(snapshot.to_bytes(), legacy.memory, legacy.queue_rows, report)


@_naming_faults
def untuned_score(
    backbone: Backbone, kind: TaskKind, train: pa.Table, test: pa.Table, settings: MethodSettings
) -> float:
    """The reference for forward transfer: no prompt at all, and on an encoder a head fitted to `train`."""
    with seeded(settings.seed, backbone.device):
        readout = new_readout(backbone, kind, train, resolve_settings(backbone.pin, settings))
        readout.calibrate(no_prompt(backbone), new_sampler(train, readout, settings).pool)
    return readout.score(backbone.prepare(no_prompt(backbone)), test).score


def _validation_examples(readout: Readout, table: pa.Table, most: int) -> list[Example]:
    """A label that training never saw has no loss, and would be wrong at every update alike."""
    if len(table) and readout.labels:
        table = table.filter(pa.array(only_among(table, readout.labels)))
    return readout.encode(table.take(torch.randperm(len(table))[:most].numpy())) if len(table) else []


def _collapse_warnings(backbone: Backbone, readout: Readout, prompt: Prompt, probe: list[Example]) -> tuple[str, ...]:
    if not readout.labels:
        return ()
    prepared = backbone.prepare(prompt)
    answers = backbone.answer([(readout, prepared, example) for example in probe])
    shares = torch.tensor([list(answer["probabilities"].values()) for answer in answers])
    if (shares.amax(dim=0) - shares.amin(dim=0)).max() > 0.05 / len(readout.labels):
        return ()
    return (
        "Training collapsed: rows with different labels get the same probabilities. "
        "Check that the texts tell the labels apart, or lower train.rate.",
    )


def _peak_memory(device: torch.device) -> int:
    """On a GPU, the most that this run held. On the CPU, the most that the process ever held."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
