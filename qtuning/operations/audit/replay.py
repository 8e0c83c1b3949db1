"""Trains a logged step again, for `verify --replay` and for the stages of the DVC view. Nothing is published."""

import json
import logging
from collections.abc import Callable
from pathlib import Path

import torch

from qtuning.atomic import write_whole
from qtuning.errors import InputError, NotFoundError
from qtuning.inference.answerer import Answerer
from qtuning.lineage.view import DATA, STEPS, data_id, step_id
from qtuning.operations.ingest.stages import metrics_file, versions
from qtuning.operations.scoring import score_version
from qtuning.operations.versions import rows_from
from qtuning.records import Scores
from qtuning.results import Replay
from qtuning.store.encoding import parse
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Step, Training
from qtuning.tasks.data import from_parquet
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import Trained, train
from qtuning.workspace.workspace import Workspace


def replay_revision(workspace: Workspace, revision: Revision) -> list[Replay]:
    if revision.entry.kind not in ("learn", "forget", "erase"):
        raise InputError(f"Revision {revision.number} ({revision.entry.kind}) trained nothing. Choose a `learn`.")
    return [_compare(workspace, ref, step) for ref, step in revision.published()]


def replay_stage(workspace: Workspace, name: str) -> None:
    """Runs a stage of the DVC view: trains a step from the stage's dependencies, and writes its outputs.

    A step of another method is refused, since its outputs would not be those that the log and later stages name.
    """

    def read(path: Path) -> bytes:
        if not path.is_file():
            raise NotFoundError(f"{path} is not here. Run `dvc pull` first.")
        return path.read_bytes()

    steps = workspace.root / STEPS
    step = parse(Step, json.loads(read(steps / name / "step.json")), name)
    if other := _other_release(step.training):
        if _method(step.training) != versions()["method"]:
            raise InputError(f"{other} `dvc checkout` brings back the stored outputs.")
        logging.getLogger(__name__).warning(other)
    before = read(steps / step_id(step.parent) / "memory.safetensors")
    data = workspace.root / DATA / str(data_id(step))
    trained, scores = _train_again(workspace, step, before, lambda split: read(data / f"{split}.parquet"))
    write_whole(steps / name / "snapshot.safetensors", trained.snapshot)
    write_whole(steps / name / "memory.safetensors", trained.memory)
    write_whole(steps / name / "metrics.json", metrics_file(scores))


def _compare(workspace: Workspace, ref: Ref, step: Step) -> Replay:
    get, logged = workspace.store.objects.get, step.training
    for part in (*step.data.splits.values(), logged.snapshot):
        workspace.store.objects.current(part)
    before = get(logged.before) if logged.before else b""
    trained, scores = _train_again(workspace, step, before, lambda split: get(step.data.splits[split]))
    then, now = {**logged.versions, "device": logged.report.device}, {**versions(), "device": trained.report.device}
    differences = [f"{key} was {value} and is {now.get(key)}" for key, value in then.items() if now.get(key) != value]
    return Replay(
        step=step_id(ref),
        task=step.task,
        identical=all(
            workspace.store.objects.current(stored) in (Ref.of(made), Ref.of(workspace.store.objects.spelling(made)))
            for stored, made in ((logged.snapshot, trained.snapshot), (logged.memory, trained.memory))
        ),
        logged_score=step.scores.score,
        score=scores.score,
        differences=[other, *differences] if (other := _other_release(logged)) else differences,
    )


def _method(training: Training) -> str:
    """The number of the training method that made a step. Older steps have it as `recipe`, and the oldest used 1."""
    return training.versions.get("method", str(training.settings.recipe or 1))


def _other_release(training: Training) -> str | None:
    """If another release trained the step, a message that names it."""
    then, now = {**training.versions, "method": _method(training)}, versions()
    if all(then[key] == now[key] for key in ("qtuning", "method")):
        return None
    old, new = (f"qtuning {one['qtuning']} (method {one['method']}, source {one['source'][:8]})" for one in (then, now))
    return f"Another release trained this step: {old}. This is {new}. Install that release to repeat the step."


def _train_again(
    workspace: Workspace, step: Step, before: bytes, read_split: Callable[[str], bytes]
) -> tuple[Trained, Scores]:
    """Trains and scores a step again, with the logged number of threads, which decides the order of sums."""
    rows = rows_from(step.data, {split: from_parquet(read_split(split)) for split in step.data.splits})
    backbone, settings = workspace.engine(workspace.head()).backbone, step.training.settings
    threads = torch.get_num_threads()
    torch.set_num_threads(step.training.report.threads)
    try:
        memory, _ = make_room(before or None, settings)
        trained = train(backbone, memory, Task.of(step.task, rows, step.edit), settings)
        return trained, score_version(Answerer(backbone, trained.snapshot), rows, settings)
    finally:
        torch.set_num_threads(threads)
