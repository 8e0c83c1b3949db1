"""Checks a task, stores its rows and queues it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from qtuning.backbones.pinning import check_kind, count_cut
from qtuning.operations.configuring import settings_with
from qtuning.operations.inbox import is_pending, submit
from qtuning.operations.workspace import Workspace
from qtuning.results import Added
from qtuning.settings.keys import flatten, require_scope
from qtuning.settings.scope import Scope
from qtuning.store.encoding import canonical, sha256
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Data, Origin
from qtuning.tasks.checking import check_task
from qtuning.tasks.names import check_name
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.parquet import digest, to_parquet
from qtuning.tasks.reading import read_task


def add(
    workspace: Workspace,
    name: str,
    source: Any,
    options: ReadOptions,
    changes: Mapping[str, Any],
    *,
    origin: Origin | None = None,
    revive: bool = True,
) -> Added:
    """`revive` queues the same data again if it was discarded or forgotten: a person means it, a watcher does not."""
    check_name(name)
    require_scope(changes, (Scope.TASK,))
    head = workspace.head()
    settings = settings_with(head, changes)
    own_settings = {key: value for key, value in flatten(settings).items() if key in changes}
    task = read_task(source, options, seed=settings.seed)
    check_kind(head.state.model, task.kind)
    warnings = check_task(task, partial(count_cut, head.state.model, settings)).warnings
    rows = {split: len(table) for split, table in task.splits.items()}
    stored = {split: workspace.store.objects.put(to_parquet(table)) for split, table in task.splits.items()}
    content = sha256(canonical([digest(task), own_settings]))

    def is_repeat(head: Revision, latest: Arrival) -> bool:
        key = str(latest.number)
        kept = is_pending(head, latest.number) or key in head.learned or key in head.held
        return latest.digest == content and (kept or not revive)

    arrival, queued = submit(
        workspace,
        name,
        is_repeat=is_repeat,
        digest=content,
        origin=origin or Origin(location=task.origin, revision=task.revision),
        settings=own_settings,
        data=Data(kind=task.kind, rows=rows, columns=dict(task.columns), skipped=task.skipped, **stored),
    )
    if str(arrival.number) in head.held:
        warnings += (f"The same data is held. `qtuning retry {name}` queues it again.",)
    return Added(task=name, arrival=arrival.number, queued=queued, rows=rows, warnings=warnings)
