"""Finds the keys of erased rows in stored memories, and takes them out.

A key is the mean embedding of a few rows of a task. The difference between the keys with and without one row is that
row's embedding, so a key must go with its rows. Each later memory holds a copy. A key of zeros is no key.
The directions of an entity head are sums of its words' hidden states, so they count as keys too.
"""

import hashlib
import json
from collections.abc import Callable, Container, Iterable

from qtuning.store.objects import Ref
from qtuning.store.schema import Step

MIXED = ("start_keys", "directions", "label_weights")
"""A warm start's key is mixed into the key of each start that is made from it, and PCA mixes the heads' directions."""
KEY_TENSORS = ("keys", *MIXED)

Keys = dict[str, set[bytes]]
"""By tensor, the digests of a memory's keys that are not zero."""


def keys_in(memory: bytes) -> Keys:
    from safetensors.numpy import load

    tensors = load(memory)
    return {name: {_digest(key.tobytes()) for key in tensors.get(name, ()) if key.any()} for name in KEY_TENSORS}


def without_keys(memory: bytes, digests: Container[bytes]) -> bytes:
    """The same memory with zeros in place of those keys."""
    from safetensors.numpy import load, save

    tensors = {name: tensor.copy() for name, tensor in load(memory).items()}
    for key in (key for name in KEY_TENSORS for key in tensors.get(name, ())):
        if _digest(key.tobytes()) in digests:
            key[:] = 0
    header = json.loads(memory[8 : 8 + int.from_bytes(memory[:8], "little")])
    return save(tensors, header["__metadata__"])


def keys_of_erased_rows(steps: Iterable[Step], gone: Container[str], keys_of: Callable[[Ref], Keys]) -> set[bytes]:
    """The keys that were made by a step whose snapshot is among `gone`, and those that were mixed from them."""
    found: set[bytes] = set()
    for step in sorted(steps, key=lambda step: step.position):
        training = step.training
        before, after = keys_of(training.before) if training.before else {}, keys_of(training.memory)
        for name in KEY_TENSORS:
            old, new = before.get(name, set()), after[name]
            if training.snapshot.key in gone or (name in MIXED and (old - new) & found):
                found |= new - old
    return found


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
