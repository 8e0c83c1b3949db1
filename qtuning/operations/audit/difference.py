"""What differs between two revisions."""

import numpy as np
from safetensors.numpy import load

from qtuning.errors import DamagedStoreError, DataError, ModelError
from qtuning.operations.scores import logged_scores
from qtuning.results import Comparison, Difference, Movement
from qtuning.settings.keys import differences
from qtuning.store.revision import Revision
from qtuning.store.schema import Step
from qtuning.workspace.workspace import Workspace


def diff(workspace: Workspace, before: Revision, after: Revision) -> Difference:
    old, new = ({task.task: task.snapshot for task in revision.live} for revision in (before, after))
    was, now = ({name: logged.score for name, logged in logged_scores(side).items()} for side in (before, after))
    first, second = _memory(before), _memory(after)
    changed = [name for name in new if name in old and old[name] != new[name]]
    compared, warnings = {}, []
    for name in changed:
        try:
            compared[name], doubts = _compare(workspace, before, after, name)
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
        warnings=tuple(warnings),
    )


def _compare(workspace: Workspace, before: Revision, after: Revision, task: str) -> tuple[Comparison, list[str]]:
    from qtuning.operations.comparison import Side, VersionPair
    from qtuning.operations.versions import rows_of

    old, new = (Side(workspace.answerer(at, at.tasks[task].snapshot), rows_of(at, task)) for at in (before, after))
    pair = VersionPair(old, new, after.objects.load(after.tasks[task].step, Step).scores.metric)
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
