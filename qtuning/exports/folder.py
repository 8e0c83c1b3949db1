"""Writes one task to a folder."""

import json
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import cast

from qtuning.atomic import write_whole
from qtuning.errors import InputError, ModelError
from qtuning.exports.adapter import adapter_files, obstacle
from qtuning.exports.card import model_card, onnx_card
from qtuning.exports.export import MANIFEST, SNAPSHOT, Manifest
from qtuning.inference.onnx.support import OnnxError, require_supported
from qtuning.models.encoder import Encoder
from qtuning.operations.audit.history import provenance
from qtuning.prompts.snapshot import Snapshot
from qtuning.results import Exported
from qtuning.scratch import scratch_folder
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Step
from qtuning.tasks.kinds import KINDS
from qtuning.workspace.workspace import Workspace


def export(workspace: Workspace, revision: Revision, task: str, folder: Path, format: str) -> Exported:
    if format not in ("qtuning", "onnx"):
        raise InputError(f"There is no format {format!r}. Give qtuning or onnx.")
    learned, pin = revision.task(task), revision.state.model
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and an export overwrites nothing. Choose a new one.")
    step, data = revision.objects.load(learned.step, Step), revision.objects.get(learned.snapshot)
    snapshot = Snapshot.from_bytes(data)
    labels, not_peft = snapshot.readout.get("labels", []), obstacle(pin, snapshot)
    manifest = Manifest(
        task=task,
        revision=revision.number,
        revision_hash=revision.entry.hash,
        model=pin,
        settings=step.training.settings,
        snapshot=learned.snapshot.sha256,
    )
    facts = manifest, provenance(learned.step, step), labels
    files = {"labels.json": json.dumps(labels, indent=2, ensure_ascii=False).encode() + b"\n"} if labels else {}
    if format == "onnx":
        writer = import_module(f"qtuning.exports.{KINDS[snapshot.kind].onnx_writer}")
        files = _as_onnx(workspace, revision, learned.snapshot, writer) | files
        files["README.md"] = onnx_card(*facts, writer.onnx_usage(snapshot)).encode()
    else:
        files = {
            SNAPSHOT: data,
            **files,
            "README.md": model_card(*facts, snapshot.paired, not_peft).encode(),
            **({} if not_peft else adapter_files(pin, snapshot, lambda: workspace.engine(revision).backbone)),
            MANIFEST: manifest.model_dump_json(indent=2).encode() + b"\n",
        }
    _write_all(folder, files)
    return Exported(task=task, revision=revision.number, folder=str(folder), files=list(files), not_peft=not_peft)


def _as_onnx(workspace: Workspace, revision: Revision, snapshot: Ref, writer: ModuleType) -> dict[str, bytes]:
    from qtuning.inference.onnx.shared_graph import write_graph

    try:
        require_supported(revision.state.model, revision.state.settings)
        answerer = workspace.answerer(revision, snapshot)
        with scratch_folder() as scratch:  # This holds the same layers to torch.
            write_graph(cast(Encoder, answerer.backbone), False, scratch)
        return writer.onnx_files(answerer.readout, answerer.prepared, answerer.paired)
    except OnnxError as error:
        raise ModelError(f"This task cannot be exported as ONNX: {error}. Leave out --format.") from error


def _write_all(folder: Path, files: dict[str, bytes]) -> None:
    """A failure leaves the folder empty, so that the same command can run again."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as undo:
        for name, data in files.items():
            undo.callback((folder / name).unlink, missing_ok=True)
            write_whole(folder / name, data)
        undo.pop_all()
