"""The arrivals that have not been learned: those that are held, and those that wait."""

from dataclasses import dataclass

from qtuning.operations.holds import with_advice
from qtuning.operations.inbox import Pending, pending, read_pending
from qtuning.store.revision import Revision
from qtuning.store.store import Store


@dataclass(frozen=True)
class Unlearned:
    task: str
    number: int
    added: str
    """Who added it, and when."""
    reason: str = ""
    """Why it is held, with the commands to go on with. It is empty for one that waits."""

    @property
    def concern(self) -> str:
        return f"Arrival {self.number}, {self.added}, is held. {self.reason}"


def held_arrivals(store: Store, head: Revision) -> list[Unlearned]:
    found = []
    for held in sorted(head.held.values(), key=lambda held: held.arrival):
        # A reason from an earlier release, or one that an erasure replaced, names no command.
        reason = held.reason if "`qtuning discard " in held.reason else with_advice(held.task, held.reason)
        found.append(Unlearned(held.task, held.arrival, _added(read_pending(store, held.arrival)), reason))
    return found


def waiting_arrivals(store: Store, head: Revision) -> list[Unlearned]:
    return [Unlearned(item.task, item.number, _added(item)) for item in pending(store, head)]


def _added(item: Pending) -> str:
    if item.arrival is None:
        return "whose record is damaged"
    return f"added by {item.arrival.actor} on {item.arrival.time:%Y-%m-%d %H:%M} UTC"
