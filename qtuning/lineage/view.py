"""Writes the log as a DVC pipeline: a stage for every step that was ever published, undone ones too."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from qtuning.atomic import write_whole
from qtuning.lineage import files
from qtuning.store.encoding import sha256
from qtuning.store.local import read_note, write_note
from qtuning.store.objects import Objects, Ref
from qtuning.store.revision import Revision, erasure_of
from qtuning.store.schema import Step
from qtuning.store.store import Store

STEPS = "lineage/steps"
DATA = "lineage/data"
START = "start"
"""The parent of a first step. Its memory is an empty file."""

PIPELINE = """\
# qtuning writes this pipeline from the stream's log. A stage trains one step again and never publishes.
# Never run `dvc gc --cloud` here: the remote is the store itself.
vars:
  - lineage/steps.json
stages:
  learn:
    foreach: ${steps}
    do:
      cmd: qtuning replay-step ${item.id}
      deps:
        - lineage/steps/${item.id}/step.json
        - lineage/steps/${item.parent}/memory.safetensors
        - lineage/data/${item.arrival}/train.parquet
        - lineage/data/${item.arrival}/validation.parquet
        - lineage/data/${item.arrival}/test.parquet
      outs:
        - lineage/steps/${item.id}/snapshot.safetensors
        - lineage/steps/${item.id}/memory.safetensors
      metrics:
        - lineage/steps/${item.id}/metrics.json
"""


def step_id(ref: Ref | None) -> str:
    return f"s{ref.sha256[:12]}" if ref else START


def data_id(step: Step) -> int | str:
    """The folder of its rows. One append that is learned twice, after a rollback, may be merged onto other rows."""
    if step.edit is None:
        return step.arrival
    return f"{step.arrival}-merged-{sha256(''.join(ref.sha256 for ref in step.data.splits.values()).encode())[:12]}"


def write_view(root: Path, store: Store, head: int, index_file: Path) -> None:
    """Reads only the entries that `index_file` does not cover yet."""
    index = read_note(index_file) if (root / "dvc.lock").exists() and (root / STEPS).is_dir() else None
    if index and index["revision"] == head:
        return
    index = index or {"revision": -1, "steps": {}, "stages": {}}
    for entry in store.log.chain(index["revision"] + 1, head):
        for ref, step in Revision(store.objects, entry).published() if entry.new_steps or entry.kind == "erase" else ():
            if erasure_of(store.objects, step):  # It cannot be trained again, but later steps still start from it.
                memory = files.pointer({"memory.safetensors": store.objects.current(step.training.memory)})
                write_whole(root / STEPS / step_id(ref) / "memory.safetensors.dvc", memory)
                continue
            name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', step.task)}-{step_id(ref)}"
            index["steps"][name] = {"id": step_id(ref), "parent": step_id(step.parent), "arrival": data_id(step)}
            index["stages"][f"learn@{name}"] = _write_step(root, store.objects, ref, step)
    # Both are the user's to extend, with credentials for example.
    _write_once(root / ".dvc/config", files.config(_remote(root / ".dvc", store.url)))
    _write_once(root / ".dvcignore", b"/.qtuning/\n/store/\n")
    write_whole(root / STEPS / START / "memory.safetensors", b"")
    write_whole(root / f"{STEPS}.json", files.document({"steps": index["steps"]}))
    write_whole(root / "dvc.yaml", PIPELINE.encode())
    write_whole(root / "dvc.lock", files.document({"schema": "2.0", "stages": index["stages"]}))
    write_note(index_file, {**index, "revision": head})


def _remote(folder: Path, url: str) -> str:
    """A path that DVC or its config file would misread is reached through a link."""
    if not Path(url).is_absolute():
        return url
    path = os.path.relpath(url, folder) if Path(url).is_relative_to(folder.parent) else url
    if not re.search(r"[{}%\"'\n\r]", path):
        return path
    folder.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (folder / "store").symlink_to(path)
    return "store"


def _write_step(root: Path, objects: Objects, logged: Ref, step: Step) -> dict[str, Any]:
    """Writes the step's .dvc files, and returns its stage of dvc.lock. Stand-ins take the place of erased objects."""
    name, ref, training = step_id(logged), objects.current(logged), step.training
    splits = {f"{data_id(step)}/{split}.parquet": part for split, part in step.data.splits.items()}
    write_whole(root / DATA / f"{data_id(step)}.dvc", files.pointer(splits))
    write_whole(root / STEPS / name / "step.json.dvc", files.pointer({"step.json": ref}))
    deps = {
        f"{STEPS}/{name}/step.json": ref,
        f"{STEPS}/{step_id(step.parent)}/memory.safetensors": objects.current(training.before or Ref.of(b"")),
        **{f"{DATA}/{path}": part for path, part in splits.items()},
    }
    outs = {"snapshot.safetensors": training.snapshot, "memory.safetensors": objects.current(training.memory)}
    outs["metrics.json"] = step.metrics
    return {
        "cmd": f"qtuning replay-step {name}",
        "deps": files.tracked(deps),
        "outs": files.tracked({f"{STEPS}/{name}/{path}": out for path, out in outs.items()}),
    }


def _write_once(path: Path, data: bytes) -> None:
    if not path.exists():
        write_whole(path, data)
