"""A task's stored versions, and the arrivals that they were made from."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from qtuning.records import Edit, Relabel
from qtuning.store.objects import Objects
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Data, Learned, Step
from qtuning.store.store import Store
from qtuning.tasks.data import TaskData, from_parquet, to_parquet

_HOW_READ = ("columns", "turned_off", "label_separator", "encoding", "skipped", "own_test", "filling")


@dataclass(frozen=True)
class Version:
    """A task's rows and its own settings, as they are stored or as some arrivals will make them."""

    arrival: int
    rows: TaskData
    settings: dict[str, Any]
    """The task's own settings. The stream's apply to the rest."""
    edit: Edit | None = None
    learned: Learned | None = None
    """The stored version that this one is, or builds on."""
    since: tuple[Arrival, ...] = ()
    """The arrivals that were applied to `learned` to make this one."""
    retired: bool = False
    unchanged: bool = False
    """Whether the arrival that made it changes nothing, so that there is nothing to train."""


def load_rows(objects: Objects, data: Data) -> TaskData:
    return rows_from(data, {split: from_parquet(objects.get(ref)) for split, ref in data.splits.items()})


def rows_from(data: Data, tables: dict[str, pa.Table]) -> TaskData:
    return TaskData(data.kind, **{name: getattr(data, name) for name in _HOW_READ}, **tables)


def store_rows(objects: Objects, rows: TaskData) -> Data:
    stored: dict[str, Any] = {split: objects.put(to_parquet(table)) for split, table in rows.tables.items()}
    sizes = {name: len(table) for name, table in rows.tables.items()}
    return Data(kind=rows.kind, rows=sizes, **{name: getattr(rows, name) for name in _HOW_READ}, **stored)


def rows_of(revision: Revision, task: str) -> TaskData:
    return load_rows(revision.objects, revision.objects.load(revision.task(task).step, Step).data)


def stored_version(store: Store, learned: Learned) -> Version:
    step = store.objects.load(learned.step, Step)
    own = (step.edit or store.inbox.get(step.arrival)).settings
    return Version(step.arrival, load_rows(store.objects, step.data), own, step.edit, learned)


def arrivals_behind(store: Store, revision: Revision, learned: Learned | None) -> list[Arrival]:
    """The arrivals that a stored version was made from, oldest first, from its first version or its last `--replace`.

    Those that were rolled back, held or skipped are not among them.
    """
    found = []
    while learned:
        edit = _first_step(store, learned).edit
        found.append(store.inbox.get(learned.arrival))
        learned = revision.learned[str(edit.base)] if edit and edit.base and not edit.replace else None
    return found[::-1]


def last_file(arrivals: list[Arrival]) -> int | None:
    """The number of the arrival that holds the user's last whole file, if these arrivals have one."""
    for arrival in reversed(arrivals):
        if not arrival.is_edit:
            return arrival.carried.file if arrival.carried else arrival.number
    return None


def last_given(store: Store, arrivals: list[Arrival], table: str) -> pa.Table | None:
    """The `names` or the `unlabelled` texts, as the last of these arrivals that gave them whole had them."""
    given = (ref for one in reversed(arrivals) if one.data and not one.append and (ref := one.data.splits.get(table)))
    return next((from_parquet(store.objects.get(ref)) for ref in given), None)


def relabels_in(arrivals: list[Arrival]) -> list[Relabel]:
    """The relabels among these arrivals in order, after those that the latest rebuild brought along."""
    carried = next((arrival.carried.relabel for arrival in reversed(arrivals) if arrival.carried), ())
    return [*carried, *(arrival.relabel for arrival in arrivals if arrival.relabel)]


def _first_step(store: Store, learned: Learned) -> Step:
    """The version's step from before any erasure, which says what its arrival was applied to."""
    step = store.objects.load(learned.step, Step)
    while step.edit and step.edit.erasure:
        if step.relearns is None:  # Format 2 does not name it.
            learned = store.revision(learned.revision - 1).learned[str(learned.arrival)]
        step = store.objects.load(step.relearns or learned.step, Step)
    return step
