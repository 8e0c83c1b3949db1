"""The conditional write that every change rests on."""

import time

from qtuning.errors import StoreUnavailableError
from qtuning.store.backend import Backend

PAUSES = (0.0, 0.1, 0.5)


def claim(backend: Backend, key: str, data: bytes) -> bytes:
    """Creates the key if it is free, and returns the bytes that it now holds: ours, or a rival's.

    A refusal or a lost reply says nothing of who won, since our own first attempt may have landed. Reading does.
    """
    failure = StoreUnavailableError(f"Writes to {key} in the store {backend.url} keep conflicting. Try again later.")
    for pause in PAUSES:
        time.sleep(pause)
        try:
            if backend.create(key, data):
                return data
        except StoreUnavailableError as error:
            failure = error
        if (found := backend.read(key)) is not None:
            return found
    raise failure
