"""What differs between two revisions."""

import numpy as np
from safetensors.numpy import load

from qtuning.operations.scores import logged_scores
from qtuning.results import Difference, Movement
from qtuning.settings.keys import differences
from qtuning.store.revision import Revision


def diff(before: Revision, after: Revision) -> Difference:
    old, new = ({task.task: task.snapshot for task in revision.live} for revision in (before, after))
    was, now = ({name: logged.score for name, logged in logged_scores(side).items()} for side in (before, after))
    first, second = _memory(before), _memory(after)
    return Difference(
        revisions=(before.number, after.number),
        added=[name for name in new if name not in old],
        removed=[name for name in old if name not in new],
        changed=[name for name in new if name in old and old[name] != new[name]],
        scores={name: (was.get(name), now.get(name)) for name in was | now if was.get(name) != now.get(name)},
        settings=differences(before.state.settings, after.state.settings),
        queue=movement(first["queue"], second["queue"]),
        prefix=movement(first["prefix"], second["prefix"]),
    )


def movement(before: np.ndarray, after: np.ndarray) -> Movement:
    size = max(before.size, after.size)
    first, second = (np.pad(side.ravel(), (0, size - side.size)) for side in (before, after))
    scale = max(np.linalg.norm(first), np.linalg.norm(second))
    distance = float(np.linalg.norm(second - first) / scale) if scale else 0.0
    return Movement(rows=(len(before), len(after)), distance=distance)


def _memory(revision: Revision) -> dict[str, np.ndarray]:
    ref = revision.state.memory
    return load(revision.objects.get(ref)) if ref else dict.fromkeys(("queue", "prefix"), np.empty(0))
