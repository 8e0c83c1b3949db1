"""Writes one task to a folder."""

import json
from contextlib import ExitStack
from pathlib import Path

from qtuning.errors import InputError
from qtuning.exports.adapter import adapter_files, obstacle
from qtuning.exports.card import model_card
from qtuning.exports.export import MANIFEST, SNAPSHOT, Manifest
from qtuning.learning.snapshot import Snapshot
from qtuning.operations.audit.history import provenance
from qtuning.results import Exported
from qtuning.store.revision import Revision
from qtuning.store.schema import Step
from qtuning.workspace.workspace import Workspace


def export(workspace: Workspace, revision: Revision, task: str, folder: Path) -> Exported:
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
    files = {
        SNAPSHOT: data,
        **({"labels.json": json.dumps(labels, indent=2, ensure_ascii=False).encode() + b"\n"} if labels else {}),
        "README.md": model_card(manifest, provenance(learned.step, step), labels, snapshot.paired, not_peft).encode(),
        **({} if not_peft else adapter_files(pin, snapshot, lambda: workspace.engine(revision).backbone)),
        MANIFEST: manifest.model_dump_json(indent=2).encode() + b"\n",
    }
    _write_all(folder, files)
    return Exported(task=task, revision=revision.number, folder=str(folder), files=list(files), not_peft=not_peft)


def _write_all(folder: Path, files: dict[str, bytes]) -> None:
    """A failure leaves the folder empty, so that the same command can run again."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as undo:
        for name, data in files.items():
            undo.callback((folder / name).unlink, missing_ok=True)
            (folder / name).write_bytes(data)
        undo.pop_all()
