"""A task's versions: the live one, and the one that an arrival makes of it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from qtuning.errors import DamagedStoreError, DataError
from qtuning.operations.configuration import arrival_settings
from qtuning.operations.inbox import pending
from qtuning.records import Edit, Relabel, RowChanges
from qtuning.store.objects import Objects
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Data, Step
from qtuning.store.store import Store
from qtuning.tasks.data import TaskData, from_parquet, to_parquet
from qtuning.tasks.merge import appended, relabelled

_HOW_READ = ("columns", "turned_off", "label_separator", "encoding", "skipped")


@dataclass(frozen=True)
class Version:
    arrival: int
    rows: TaskData
    settings: dict[str, Any]
    """Its own. The stream's apply to the rest."""
    edit: Edit | None = None


def load_rows(objects: Objects, data: Data) -> TaskData:
    tables = {split: from_parquet(objects.get(ref)) for split, ref in data.splits.items()}
    return TaskData(data.kind, **{name: getattr(data, name) for name in _HOW_READ}, **tables)


def store_rows(objects: Objects, rows: TaskData) -> Data:
    stored: dict[str, Any] = {split: objects.put(to_parquet(table)) for split, table in rows.splits.items()}
    return Data(kind=rows.kind, rows=rows.counts, **{name: getattr(rows, name) for name in _HOW_READ}, **stored)


def rows_of(revision: Revision, task: str) -> TaskData:
    return load_rows(revision.objects, revision.objects.load(revision.task(task).step, Step).data)


def live_version(store: Store, revision: Revision, task: str) -> Version | None:
    if task not in revision.tasks:
        return None
    step = store.objects.load(revision.tasks[task].step, Step)
    own = (step.edit or store.inbox.get(step.arrival)).settings
    return Version(step.arrival, load_rows(store.objects, step.data), own, step.edit)


def edited(
    head: Revision, base: Version | None, number: int, edit: TaskData | Relabel, settings: Mapping[str, Any]
) -> Version:
    """What arrival `number` makes of `base`, with these rows to append or this relabel, and these settings."""
    own, relabel = {**(base.settings if base else {}), **settings}, edit if isinstance(edit, Relabel) else None
    if isinstance(edit, TaskData):
        rows, changes = appended(base.rows if base else None, edit, arrival_settings(head, number, own).seed)
    elif base:
        rows, changes = relabelled(base.rows, edit)
    else:
        raise DataError("The task has no live version to relabel. Learn one, and run `qtuning retry`.")
    return Version(number, rows, own, Edit(base=base and base.arrival, relabel=relabel, changes=changes, settings=own))


def require_unretired(head: Revision, base: Version | None, task: str) -> None:
    """For an append, whose few rows would else bring a retired task back as the whole of it."""
    if base is None and task in head.retired:
        raise DataError(f"{head.no_task(task)} Or add a whole version, without --append.")


def version_after(head: Revision, base: Version | None, arrival: Arrival) -> Version:
    if arrival.is_edit:
        require_unretired(head, base, arrival.task)
    if arrival.relabel:
        return edited(head, base, arrival.number, arrival.relabel, arrival.settings)
    if arrival.data is None:
        raise DataError(arrival.error)
    rows = load_rows(head.objects, arrival.data)
    if arrival.append:
        return edited(head, base, arrival.number, rows, arrival.settings)
    return Version(arrival.number, rows, arrival.settings)


def changes_nothing(base: Version | None, version: Version) -> bool:
    if base is None or version.edit is None:
        return False
    return version.edit.changes == RowChanges() and version.settings == base.settings


def expected_version(store: Store, head: Revision, task: str) -> Version | None:
    """The one that will be live if all that waits is learned."""
    version = live_version(store, head, task)
    for item in pending(store, head):
        if item.task == task and item.arrival:
            with suppress(DataError, DamagedStoreError):  # It will be held.
                version = version_after(head, version, item.arrival)
    return version
