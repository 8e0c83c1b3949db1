"""The arrivals that wait, and how one joins them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from qtuning.errors import DamagedStoreError
from qtuning.operations.commits import signature
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Data, Latest
from qtuning.store.store import Store
from qtuning.workspace.workspace import Workspace


@dataclass(frozen=True)
class Pending:
    number: int
    task: str
    arrival: Arrival | None
    """None where its record is damaged. It is held in its turn, so that it blocks no other."""


def pending(store: Store, head: Revision) -> Iterator[Pending]:
    """In the order of learning, which is that of their numbers: those past the cursor, and any that get a retry."""
    fresh = range(head.state.cursor + 1, store.inbox.last(head.state.cursor) + 1)
    for number in sorted({*map(int, head.retrying), *fresh}):
        if is_pending(head, number):
            yield read_pending(store, number)


def is_pending(head: Revision, number: int) -> bool:
    return str(number) in head.retrying or (number > head.state.cursor and str(number) not in head.discarded)


def passed(head: Revision, item: Pending) -> dict[str, Any]:
    """The changes to the state that take an arrival out of line."""
    key = str(item.number)
    return {
        "cursor": max(head.state.cursor, item.number),
        "retrying": head.retrying.with_changes({key: None} if key in head.retrying else {}),
        "latest": head.latest.with_changes(newest(head, item.task, item.number)),
    }


def newest(head: Revision, task: str, number: int) -> dict[str, Latest]:
    known = head.latest.get(task)
    return {} if known and known.arrival >= number else {task: Latest(arrival=number)}


def latest_arrival(store: Store, head: Revision, task: str, last: int) -> Arrival | None:
    """The newest arrival of a name, up to number `last`."""
    known = head.latest.get(task)
    for number in [*range(last, head.state.cursor, -1), *([known.arrival] if known else [])]:
        if (item := read_pending(store, number)).task == task:
            return item.arrival
    return None


def submit(
    workspace: Workspace,
    task: str,
    *,
    is_repeat: Callable[[Revision, Arrival], bool],
    rows: Callable[[], Data | None] = lambda: None,
    **fields: Any,
) -> tuple[Arrival, bool]:
    """Appends an arrival and returns (it, True), or (the latest of its name, False) if it only repeats that.

    The comparison and the write rest on the same end of the inbox, so racing writers add equal data once.
    `rows` stores them, which a repeat never does: they may have been erased.
    """
    store = workspace.store
    while True:
        head = workspace.head()
        last = store.inbox.last(head.state.cursor)
        if (latest := latest_arrival(store, head, task, last)) and is_repeat(head, latest):
            return latest, False
        previous = read_pending(store, last).arrival if last else None
        parent = previous.hash if previous else None
        place = {"number": last + 1, "parent": parent, "task": task, "data": rows()}
        if arrival := store.inbox.append(Arrival(**place, **signature(), **fields)):
            return arrival, True


def read_pending(store: Store, number: int) -> Pending:
    with suppress(DamagedStoreError):
        arrival = store.inbox.get(number)
        return Pending(number, arrival.task, arrival)
    return Pending(number, f"arrival-{number}", None)
