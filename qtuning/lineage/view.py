"""Writes the log as a DVC pipeline: a stage for every step that was ever published, undone ones too."""

import re
from pathlib import Path
from typing import Any

from qtuning.atomic import write_whole
from qtuning.lineage import files
from qtuning.lineage.remote import LOCAL_REMOTE, configure, copy_in_store, fill_remote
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

NO_DATA, EXTRAS = "none", ("unlabelled", "names")
"""A step with no pool or no names of labels depends on an empty file in this folder."""

PIPELINE = """\
# qtuning writes this pipeline from the stream's log. A stage trains one step again and never publishes.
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
        - lineage/data/${item.unlabelled}/unlabelled.parquet
        - lineage/data/${item.names}/names.parquet
      outs:
        - lineage/steps/${item.id}/snapshot.safetensors:
            push: false
        - lineage/steps/${item.id}/memory.safetensors:
            push: false
      metrics:
        - lineage/steps/${item.id}/metrics.json:
            push: false
"""


def step_id(ref: Ref | None) -> str:
    return f"s{ref.sha256[:12]}" if ref else START


def data_id(step: Step) -> int | str:
    """Names the folder of a step's rows. Merged rows add their hash, since one arrival can be merged more than once."""
    if step.edit is None:
        return step.arrival
    return f"{step.arrival}-merged-{sha256(''.join(ref.sha256 for ref in step.data.splits.values()).encode())[:12]}"


def write_view(root: Path, store: Store, head: int, index_file: Path) -> None:
    """Brings the view and its remote up to the revision `head`."""
    index = None
    if is_outdated(root):
        configure(root, str(root / LOCAL_REMOTE))  # At once, since what follows fails on a damaged store.
    elif (root / "dvc.lock").exists() and (root / STEPS).is_dir():
        index = read_note(index_file)
    if not index or "objects" not in index:
        index = {"revision": -1, "steps": {}, "stages": {}, "objects": []}
    if index["revision"] != head:
        index = _extend(root, store, head, index)
        write_note(index_file, index)
    fill_remote(root, store.backend, index["objects"])


def is_outdated(root: Path) -> bool:
    """Whether qtuning 0.1 wrote the view. Its remote is then the record itself."""
    return (root / "dvc.yaml").exists() and b"push: false" not in (root / "dvc.yaml").read_bytes()


def copy_to_remote(store: Store, revision: Revision) -> None:
    """Gives the store's DVC remote the steps that this revision published. It is for workers, which keep no view."""
    keys = [key for ref, step in revision.published() for key in _named_keys(store.objects, ref, step)]
    copy_in_store(store.backend, keys)


def _extend(root: Path, store: Store, head: int, index: dict[str, Any]) -> dict[str, Any]:
    """Adds the entries that `index` does not cover yet to the view's files. Returns the new index."""
    steps, stages, keys = index["steps"], index["stages"], set(index["objects"])
    for entry in store.log.chain(index["revision"] + 1, head):
        has_steps = entry.new_steps or entry.kind == "erase"
        for ref, step in Revision(store.objects, entry).published() if has_steps else ():
            keys.update(_named_keys(store.objects, ref, step))
            if erasure_of(store.objects, step):  # It cannot be trained again, but later steps still start from it.
                memory = files.pointer({"memory.safetensors": store.objects.current(step.training.memory)})
                write_whole(root / STEPS / step_id(ref) / "memory.safetensors.dvc", memory)
                continue
            name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', step.task)}-{step_id(ref)}"
            steps[name] = {"id": step_id(ref), "parent": step_id(step.parent), "arrival": data_id(step)}
            steps[name] |= {table: data_id(step) if table in step.data.splits else NO_DATA for table in EXTRAS}
            stages[f"learn@{name}"] = _write_step(root, store.objects, ref, step)
    if not (root / ".dvcignore").exists():  # It is the user's to extend.
        write_whole(root / ".dvcignore", b"/.qtuning/\n/store/\n")
    write_whole(root / STEPS / START / "memory.safetensors", b"")
    for table in EXTRAS:
        write_whole(root / DATA / NO_DATA / f"{table}.parquet", b"")
    write_whole(root / f"{STEPS}.json", files.document({"steps": steps}))
    write_whole(root / "dvc.lock", files.document({"schema": "2.0", "stages": stages}))
    write_whole(root / "dvc.yaml", PIPELINE.encode())
    return {"revision": head, "steps": steps, "stages": stages, "objects": sorted(keys)}


def _named_keys(objects: Objects, logged: Ref, step: Step) -> list[str]:
    """The keys of the objects that the view names for this step."""
    named = [step.training.memory]
    if not erasure_of(objects, step):
        named += [logged, step.training.snapshot, step.metrics, *step.data.splits.values()]
    return [objects.current(ref).key for ref in named]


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
        **{f"{DATA}/{NO_DATA}/{table}.parquet": Ref.of(b"") for table in EXTRAS if table not in step.data.splits},
    }
    outs = {"snapshot.safetensors": training.snapshot, "memory.safetensors": objects.current(training.memory)}
    outs["metrics.json"] = step.metrics
    return {
        "cmd": f"qtuning replay-step {name}",
        "deps": files.tracked(deps),
        "outs": files.tracked({f"{STEPS}/{name}/{path}": out for path, out in outs.items()}),
    }
