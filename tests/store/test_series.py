import json

import pytest

from qtuning.errors import DamagedStoreError, NewerFormatError
from qtuning.operations.commits import signature
from qtuning.store.encoding import FORMAT, canonical, sha256
from qtuning.store.schema import Arrival, Origin
from qtuning.store.series import seal, unseal

SEALED = seal(Arrival(number=1, parent=None, task="a", digest="", origin=Origin(location="é 1e3"), **signature()))


def resealed(**changes):
    fields = {**json.loads(SEALED), **changes, "hash": ""}
    return canonical({**fields, "hash": sha256(canonical(fields))})


def test_every_flipped_bit_is_found():
    assert unseal(Arrival, SEALED, "key").task == "a"
    for bit in range(len(SEALED) * 8):
        flipped = bytearray(SEALED)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises(DamagedStoreError):
            unseal(Arrival, bytes(flipped), "key")


@pytest.mark.parametrize("data", [b"", b"[]", b"null", b"{}", b'{"format":NaN}', SEALED[:-9], SEALED + b" "])
def test_other_bytes_are_damage(data):
    with pytest.raises(DamagedStoreError):
        unseal(Arrival, data, "key")


@pytest.mark.parametrize("changes", [{"format": FORMAT + 1}, {"novelty": 1}])
def test_a_later_releases_record_asks_for_an_upgrade(changes):
    with pytest.raises(NewerFormatError, match="Upgrade qtuning"):
        unseal(Arrival, resealed(**changes), "key")
