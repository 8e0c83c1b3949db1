"""Reads and checks a task. `add` also stores its rows and puts it in the inbox."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from qtuning.errors import ModelError
from qtuning.models.compatibility import check_kind, count_cut
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.operations.configuration import settings_with
from qtuning.operations.inbox import is_pending, submit
from qtuning.results import Added
from qtuning.settings import Settings
from qtuning.settings.keys import flatten, require_scope
from qtuning.settings.scope import Scope
from qtuning.store.encoding import canonical, sha256
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Data, Origin, State
from qtuning.tasks.data import digest, to_parquet
from qtuning.tasks.names import check_name
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.reader import read_task
from qtuning.tasks.report import TaskReport, check_task
from qtuning.workspace.workspace import Workspace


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
    """`revive` takes the same data again if it was discarded or forgotten: a person means it, a watcher does not."""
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
        warnings += (f"The same data is held. `qtuning retry {name}` puts it back in line.",)
    return Added(task=name, arrival=arrival.number, queued=queued, rows=rows, warnings=warnings)


def check(state: State | None, source: Any, options: ReadOptions) -> TaskReport:
    """With a stream's model and settings, or else the defaults. A model's objection is only a warning here."""
    settings = state.settings if state else Settings()
    task = read_task(source, options, seed=settings.seed)
    try:
        if state:
            check_kind(state.model, task.kind)
        return check_task(task, partial(count_cut, state.model if state else pin_model(DEFAULT_MODEL), settings))
    except ModelError as error:
        report = check_task(task)
        return report.model_copy(update={"warnings": (*report.warnings, f"Text lengths were not checked. {error}")})
