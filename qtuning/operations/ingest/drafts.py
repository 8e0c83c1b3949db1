"""How a training job on another machine hands back its work: through the store, the one thing that both can reach."""

from contextlib import suppress

from qtuning.errors import DamagedStoreError, DataError
from qtuning.store.backend import claim
from qtuning.store.schema import Sealed, Training
from qtuning.store.series import seal, unseal
from qtuning.store.store import Store

DRAFTS = "drafts/"


class Draft(Sealed):
    """What came of training one arrival on one revision. It is no part of the stream until a step names it."""

    training: Training | None = None
    error: str | None = None
    """Why the arrival cannot be learned."""


def find_draft(store: Store, revision: int, arrival: int) -> Draft | None:
    key = _key(revision, arrival)
    if (data := store.backend.read(key)) is None:
        return None
    with suppress(DamagedStoreError):
        return unseal(Draft, data, key)
    raise DataError(f"Its training job left {key}, which is damaged. `qtuning retry` trains it again.")


def save_draft(store: Store, revision: int, arrival: int, draft: Draft) -> None:
    """Of two jobs on the same work, the first to finish counts."""
    claim(store.backend, _key(revision, arrival), seal(draft))


def _key(revision: int, arrival: int) -> str:
    return f"{DRAFTS}{revision:08d}-{arrival:08d}.json"
