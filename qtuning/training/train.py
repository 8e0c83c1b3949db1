"""Learns one task: from the stream's memory and the task's rows to a snapshot and the next memory."""

from dataclasses import dataclass

import pyarrow as pa
import torch

from qtuning.models.backbone import Backbone, no_prompt
from qtuning.models.compatibility import resolve_settings
from qtuning.models.device import device_faults
from qtuning.models.shared_layers import HIDDEN, caching_shared_layers
from qtuning.prompts.directions import Directions, pass_on
from qtuning.prompts.prompt import Prompt
from qtuning.prompts.snapshot import Snapshot
from qtuning.readouts.protocols import MIN_VALIDATION, Example, Readout
from qtuning.readouts.registry import new_learner
from qtuning.records import Scores, TaskKind, TrainingReport
from qtuning.settings.method import MethodSettings
from qtuning.tasks.label_names import descriptions_in, label_texts
from qtuning.tasks.labels import labels_of, only_among
from qtuning.tasks.twins import without_twins
from qtuning.training.diagnostics import COLLAPSED, Meter, final_loss, has_collapsed
from qtuning.training.hyperparameters import hyperparameters_for, updates_for
from qtuning.training.initialisation import seeded
from qtuning.training.loop import Progress, mean_loss, optimise
from qtuning.training.precision import fit_threshold, hold_out
from qtuning.training.queue_use import QueueUse, Run, use_queue
from qtuning.training.sampler import Sampler
from qtuning.training.task import Task, distinct

METHOD = 3
"""Each step records this number. Raise it when the same rows and settings would train other tensors than before."""
MAX_VALIDATION = 512
RESUMED_SHARE = 0.5
"""The least share of its updates that an append takes when it goes on from the task's own prompt."""


@dataclass(frozen=True)
class Trained:
    snapshot: bytes
    memory: bytes
    queue_rows: int
    report: TrainingReport


def train(
    backbone: Backbone, memory: bytes | None, task: Task, settings: MethodSettings, *, progress: Progress | None = None
) -> Trained:
    """`memory` comes from `make_room`, which is De-Q. The same inputs give the same bytes on one machine."""
    with device_faults(backbone.device), seeded(settings.seed, backbone.device), caching_shared_layers():
        task, unseen = hold_out(task, settings.unsure.precision)
        meter, run = Meter(backbone.device), _prepare(backbone, task, settings)

        # A new prompt, which starts from an older one or is read behind the prefix and the weighted queue.
        queue = use_queue(memory, run)
        run.learner.build_on(Directions.of(memory).without(task.name))

        # Train it on the task's loss, and the prefix also on memory retention.
        validation = _validation_examples(run)
        updates = _train_prompt(run, queue, validation, progress)

        # Fit and calibrate the readout. With the prompt it makes the snapshot, which is all that answers.
        prompt = _hidden(queue.composer.frozen()) if updates is None else queue.composer.frozen()
        readout = run.learner.calibrate(prompt, run.sampler.sample, validation)
        loss, collapsed = final_loss(run, readout, prompt), has_collapsed(run, readout, prompt)
        (values, tensors), paired = readout.state(), "text_pair" in task.train.column_names
        threshold = fit_threshold(backbone, readout, prompt, task, unseen, settings.unsure.precision)
        values |= threshold.values
        snapshot = Snapshot(task.kind, paired, backbone.pin.commit, run.settings.attention, values, prompt, tensors)

        # The prompt joins the queue, and the head's directions join those of earlier heads.
        after = queue.same_memory() if updates is None else queue.next_memory()
        stored, drew_on = pass_on(memory, after.stored, task.name, run.learner.lesson(prompt, run.sampler.sample))
        trained = [tensors[name] for name in ("weight", "bias") if name in tensors]
        trained += [] if updates is None else queue.composer.parameters()
        lineage = () if updates is None else queue.lineage
        report = TrainingReport(
            steps=updates or 0,
            loss=loss,
            trained_parameters=sum(tensor.numel() for tensor in trained),
            influences=after.influences,
            started_from=next(iter(lineage), None),
            lineage=lineage,
            tried=queue.tried,
            drew_on=drew_on,
            collapsed=collapsed,
            warnings=(*run.learner.warnings, *threshold.warnings, *((COLLAPSED,) if collapsed else ())),
            **meter.read(),
        )
        return Trained(snapshot.to_bytes(), stored, after.queue_tokens, report)


def untuned_score(
    backbone: Backbone, kind: TaskKind, train: pa.Table, test: pa.Table, settings: MethodSettings
) -> float:
    """The score on `test` with no prompt."""
    return bare_scores(backbone, Task("", kind, train), test, settings).measured


def bare_scores(backbone: Backbone, task: Task, test: pa.Table, settings: MethodSettings) -> Scores:
    """The scores with no prompt. On an encoder, a head is fitted to the task on the bare model's features."""
    with device_faults(backbone.device), caching_shared_layers():
        bare = no_prompt(backbone)
        return fitted_readout(backbone, bare, task, settings).score(backbone.prepare(bare), test)


def fitted_readout(backbone: Backbone, prompt: Prompt, task: Task, settings: MethodSettings) -> Readout:
    """The task's calibrated readout under a prompt that is not trained further."""
    with seeded(settings.seed, backbone.device):
        run = _prepare(backbone, task, settings)
        return run.learner.calibrate(prompt, run.sampler.sample, ())


def _prepare(backbone: Backbone, task: Task, settings: MethodSettings) -> Run:
    """A label that has only a name gets that name as its one row."""
    table, rowless = task.train, sorted(descriptions_in(task.names).keys() - {*labels_of(task.train)})
    if rowless:
        table = pa.concat_tables([table, pa.table([label_texts(rowless, task.names), rowless], schema=table.schema)])
    settings, rows = resolve_settings(backbone.pin, settings), distinct(table, None if rowless else task.weights)
    learner = new_learner(backbone, task.kind, rows.table, settings)
    learner.use_extras(task.names, rowless, task.pool)
    return Run(backbone, task, settings, learner, Sampler(rows, learner.encode))


def _train_prompt(run: Run, queue: QueueUse, validation: list[Example], progress: Progress | None) -> int | None:
    """Trains the queue's new prompt, and returns the update that it is left at. None says to answer without it."""
    backbone, task, settings, learner, sampler = run
    must_prove = learner.prompt_is_optional and settings.train.steps == "auto" and settings.prompt.gates
    if not len(task.train) or (must_prove and len(validation) < MIN_VALIDATION):
        return None
    updates = optimise(
        queue.composer,
        learner,
        sampler,
        hyperparameters_for(backbone, settings),
        updates=updates_for(backbone, settings, sampler.epoch_size, _share_of_updates(task, queue.lineage)),
        batch_size=settings.train.batch_size,
        retention=queue.retention,
        validation=validation,
        progress=progress,
    )

    def loss(prompt: Prompt) -> float:
        return mean_loss(learner.fit(prompt, sampler.sample), prompt, validation, settings.train.batch_size)

    return None if must_prove and loss(no_prompt(backbone)) <= loss(queue.composer.frozen()) else updates


def _hidden(prompt: Prompt) -> Prompt:
    """The prompt with no effect in any layer. It keeps its shape, so its texts can share batches with other tasks'."""
    bias = prompt.attention_bias
    return prompt if bias is None else Prompt(prompt.tokens, torch.full_like(bias, HIDDEN))


def _validation_examples(run: Run) -> list[Example]:
    """A sample of the distinct rows that have no twin in training, and no label that training lacks."""
    if run.task.validation is None or not len(run.task.validation):
        return []
    table = distinct(without_twins(run.task.validation, run.task.train)).table
    if run.learner.labels:
        table = table.filter(pa.array(only_among(table, run.learner.labels), pa.bool_()))
    return run.learner.encode(table.take(torch.randperm(len(table))[:MAX_VALIDATION].numpy())) if len(table) else []


def _share_of_updates(task: Task, lineage: tuple[str, ...]) -> float:
    """A few more rows of known labels need a shorter run, if it goes on from the task's own prompt."""
    edit = task.edit
    if edit is None or lineage[:1] != (task.name,) or edit.changes.new_labels or not edit.changes.added:
        return 1.0
    return min(1.0, max(RESUMED_SHARE, edit.changes.added / len(task.train)))
