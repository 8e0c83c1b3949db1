"""What differs between two revisions."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from safetensors.numpy import load

from qtuning.errors import DamagedStoreError, DataError, InputError, ModelError
from qtuning.operations.recording.folder import traffic_or
from qtuning.operations.scores import logged_scores
from qtuning.results import Comparison, Difference, Disagreement, Movement
from qtuning.settings.keys import differences
from qtuning.store.revision import Revision
from qtuning.store.schema import Step
from qtuning.tasks.options import ReadOptions
from qtuning.workspace.workspace import Workspace

if TYPE_CHECKING:
    from qtuning.operations.comparison import VersionPair


class Trial(NamedTuple):
    """Rows for both versions to answer, and the file for those on which they disagree."""

    source: Any
    options: ReadOptions
    output: Path | None


def diff(workspace: Workspace, before: Revision, after: Revision, task: str | None, trial: Trial | None) -> Difference:
    """Compares the tasks, scores, settings and queue of two revisions. With `task`, the other tasks are left out."""
    if task is not None and task not in before.tasks:
        after.task(task)
    sides = before, after
    old, new = ({one.task: one.snapshot for one in side.live if task in (None, one.task)} for side in sides)
    was, now = ({k: v.score for k, v in logged_scores(side).items() if task in (None, k)} for side in sides)
    first, second = _memory(before), _memory(after)
    changed = [name for name in new if name in old and old[name] != new[name]]
    compared, warnings = {}, []
    if trial and trial.output:
        _require_output(workspace, changed, trial, trial.output)
    if trial and not changed:
        warnings.append("No task has another version in these revisions, so the input was not read.")
    disagreements = _try(workspace, sides, changed, trial, warnings) if trial and changed else {}
    for name in changed:
        try:
            compared[name], doubts = _compare(_pair(workspace, before, after, name))
            warnings += [f"{name}: {doubt}" for doubt in doubts]
        except (DataError, ModelError, DamagedStoreError) as error:
            warnings.append(f"{name}: the versions were not run on the same rows. {error}")
    return Difference(
        revisions=(before.number, after.number),
        added=[name for name in new if name not in old],
        removed=[name for name in old if name not in new],
        changed=changed,
        scores={name: (was.get(name), now.get(name)) for name in was | now if was.get(name) != now.get(name)},
        settings=differences(before.state.settings, after.state.settings),
        queue=movement(first["queue"], second["queue"]),
        prefix=movement(first["prefix"], second["prefix"]),
        compared=compared,
        disagreements=disagreements,
        warnings=tuple(warnings),
    )


def _pair(workspace: Workspace, before: Revision, after: Revision, task: str) -> VersionPair:
    from qtuning.operations.comparison import Side, VersionPair
    from qtuning.operations.versions import rows_of

    old, new = (Side(workspace.answerer(at, at.tasks[task].snapshot), rows_of(at, task)) for at in (before, after))
    return VersionPair(old, new, after.objects.load(after.tasks[task].step, Step).scores.metric)


def _try(
    workspace: Workspace, sides: tuple[Revision, Revision], tasks: list[str], trial: Trial, warnings: list[str]
) -> dict[str, Disagreement]:
    """Runs each task's two versions on the trial's rows. One that cannot read them gets a warning, unless all fail."""
    from qtuning.operations.audit.disagreement import disagreement, write_disagreement
    from qtuning.operations.audit.fresh_rows import rereadable

    found, errors = {}, {}
    with rereadable(trial.source) as source:
        for task in tasks:
            try:
                pair = _pair(workspace, *sides, task)
                responders = [workspace.responder(side, side.tasks[task].snapshot) for side in sides]
                found[task] = disagreement(pair, responders, traffic_or(source, task), trial.options)
            except InputError as error:
                errors[task] = error
    if errors and not found:
        raise errors[tasks[0]]
    warnings += [f"{task}: the versions were not run on the input. {error}" for task, error in errors.items()]
    if trial.output:
        write_disagreement(trial.output, pair.after.rows, found[tasks[0]])
    return found


def _require_output(workspace: Workspace, tasks: list[str], trial: Trial, output: Path) -> None:
    from qtuning.operations.curate.review_file import require_spent
    from qtuning.tasks.outputs import require_writable

    if not tasks:
        raise InputError("No task has another version in these revisions, so there is nothing for --output.")
    if tasks[1:]:
        raise InputError(f"--output holds the rows of one task, and {', '.join(tasks)} changed. Choose with --task.")
    require_writable(output)
    require_spent(workspace, tasks[0], output, trial.source)


def _compare(pair: VersionPair) -> tuple[Comparison, list[str]]:
    found, doubts = pair.compare(pair.rows(of_before=True, of_after=True)), []
    if not found.rows:
        doubts.append("each version trained on the other's test rows, so there are too few rows to tell them apart.")
    elif pair.kind.is_plain:
        doubts.append("plain text has no right or wrong rows, so only the scores are compared.")
    elif not found.conclusive:
        doubts.append(
            f"too few rows differ to tell the versions apart: {len(found.fixed)} fixed and {len(found.broken)} broken "
            f"of {found.rows} could be chance. More test rows would help."
        )
    return found, doubts


def movement(before: np.ndarray, after: np.ndarray) -> Movement:
    size = max(before.size, after.size)
    first, second = (np.pad(side.ravel(), (0, size - side.size)) for side in (before, after))
    scale = max(np.linalg.norm(first), np.linalg.norm(second))
    distance = float(np.linalg.norm(second - first) / scale) if scale else 0.0
    return Movement(rows=(len(before), len(after)), distance=distance)


def _memory(revision: Revision) -> dict[str, np.ndarray]:
    ref = revision.state.memory
    return load(revision.objects.get(ref)) if ref else dict.fromkeys(("queue", "prefix"), np.empty(0))
