from math import log2

from hypothesis import given, settings
from hypothesis import strategies as st

from qtuning.store.ledger import Ledger
from qtuning.store.objects import Objects
from qtuning.store.schema import Tag
from tests.memory import Memory

CHANGES = st.dictionaries(st.integers(0, 150).map(str), st.none() | st.integers(0, 3), max_size=60)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(CHANGES, max_size=12))
def test_every_past_version_reads_like_a_dict(history):
    objects, chunks, expected, versions = Objects(Memory()), (), {}, []
    for changes in history:
        tags = {key: None if value is None else Tag(revision=value) for key, value in changes.items()}
        chunks = Ledger(objects, chunks, Tag).with_changes(tags)
        expected = {key: value for key, value in (expected | tags).items() if value}
        versions.append((chunks, expected))
    for chunks, expected in versions:
        assert dict(Ledger(objects, chunks, Tag)) == expected


def test_chunks_and_rewritten_keys_grow_as_the_logarithm():
    objects, chunks, written, size = Objects(Memory()), (), 0, 3000
    for number in range(size):
        chunks = Ledger(objects, chunks, Tag).with_changes({str(number): Tag(revision=number)})
        written += chunks[-1].keys
        assert len(chunks) <= log2(size)
    assert written / size < 2 * log2(size)
