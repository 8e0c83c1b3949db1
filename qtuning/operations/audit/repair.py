"""Restores damaged bytes from a copy of the store. The copy is trusted only where a hash of ours vouches for it."""

from contextlib import suppress

from qtuning.errors import DamagedStoreError
from qtuning.operations.audit.inspection import HINTS, Inspection, is_sealed
from qtuning.store.backend import open_backend
from qtuning.store.layout import DVC_REMOTE
from qtuning.store.objects import OBJECTS, Ref
from qtuning.store.schema import State
from qtuning.store.series import N, Series
from qtuning.store.store import Store
from qtuning.workspace.workspace import Workspace


def repair(workspace: Workspace, url: str) -> list[str]:
    """Returns the keys that were restored. It repeats, since a restored record may name further damaged objects."""
    copy, store = Store(open_backend(url)), workspace.store
    if not any(copy.backend.keys("log/")):
        copy.last_entry()
    repaired: list[str] = []
    while True:
        found, before = Inspection(workspace), len(repaired)
        for key in sorted(_repairable(found) - {*repaired}):
            data = copy.backend.read(key)
            if data is not None and _belongs(workspace, found, key, data):
                store.backend.replace(key, data)
                if store.backend.exists(DVC_REMOTE + key):  # It may be a link to the damaged file.
                    store.backend.duplicate(key, DVC_REMOTE + key)
                repaired.append(key)
        if len(repaired) == before:
            return repaired


def _repairable(found: Inspection) -> set[str]:
    """The damaged keys that may be restored now.

    The copy may be older than an erasure. So while the list of erased keys cannot be read, only the log and the
    objects that hold that list are restored.
    """
    if found.knows_erasures:
        return found.problems.keys() - found.erased.keys()
    needed = set()
    if head := found.entries.get(max(found.store.log.listed(), default=-1)):
        needed.add(head.state.key)
        with suppress(DamagedStoreError):
            needed |= {chunk.object.key for chunk in found.store.objects.load(head.state, State).erased}
    return {key for key in found.problems if key.startswith("log/") or key in needed}


def _belongs(workspace: Workspace, found: Inspection, key: str, data: bytes) -> bool:
    if key.startswith(OBJECTS):
        return Ref.of(data) == found.refs[key] if key in found.refs else Ref.of(data).key == key
    if key.startswith(HINTS):
        return is_sealed(data, key)
    number = int(key.partition("/")[2].removesuffix(".json"))
    if key.startswith("log/"):
        seen = workspace.guard.seen()
        return _fits(workspace.store.log, found.entries, number, data, seen[1] if seen and seen[0] == number else None)
    return _fits(workspace.store.inbox, found.arrivals, number, data, found.arrival_hash(number))


def _fits(series: Series[N], records: dict[int, N], number: int, data: bytes, known_hash: str | None) -> bool:
    """Whether the copy's record continues our chain of hashes at `number`.

    An intact record is never replaced: only a person can say which of two histories is true.
    """
    if number in records:
        return False
    try:
        record = series.decode(number, data)
    except DamagedStoreError:
        return False
    before, after = records.get(number - 1), records.get(number + 1)
    if vouched := known_hash or (after and after.parent):
        return record.hash == vouched
    return before is not None and record.parent == before.hash
