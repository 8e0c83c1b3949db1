"""One suite over a folder and S3."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from qtuning.errors import DamagedStoreError, InputError, StoreError
from qtuning.operations.commits import signature
from qtuning.store.backend import open_backend
from qtuning.store.objects import Objects, Ref
from qtuning.store.schema import Arrival, Origin
from qtuning.store.series import Series


@pytest.fixture
def backend(store_url):
    return open_backend(store_url)


def arrival(number, task="a"):
    return Arrival(number=number, parent=None, task=task, digest="", origin=Origin(location="é"), **signature())


def test_a_key_is_created_once(backend):
    assert backend.read("a/b") is None and not backend.exists("a/b")
    assert backend.create("a/b", b"first")
    assert not backend.create("a/b", b"second")
    assert backend.read("a/b") == b"first" and backend.exists("a/b")


def test_keys_are_listed_below_their_prefix_only(backend):
    for key in ("log/1", "log/deep/2", "logs/3"):
        backend.create(key, b"")
    assert sorted(backend.keys("log/")) == ["log/1", "log/deep/2"]
    assert list(backend.keys("inbox/")) == []


def test_one_of_many_racing_writers_wins(backend):
    inbox = Series(backend, "inbox", Arrival)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda writer: inbox.append(arrival(1, f"w{writer}")), range(8)))
    assert [record for record in results if record] == [inbox.get(1)]


def test_objects_lie_in_dvcs_layout(backend):
    Objects(backend).put(b"hello")
    assert backend.read("files/md5/5d/41402abc4b2a76b9719d911017c592") == b"hello"


def test_a_read_checks_the_hash_and_a_write_heals(backend):
    objects = Objects(backend)
    ref = objects.put(b"hello")
    backend.replace(ref.key, b"hellp")
    with pytest.raises(DamagedStoreError, match="damaged"):
        objects.get(ref)
    with pytest.raises(DamagedStoreError, match="missing"):
        objects.get(Ref.of(b"never stored"))
    objects.put(b"hello")
    assert objects.get(ref) == b"hello"


def test_two_files_with_one_md5_never_replace_each_other(backend):
    # The printable collision that Marc Stevens published in 2024.
    first = b"TEXTCOLLBYfGiJUETHQ4hAcKSMd5zYpgqf1YRDhkmxHkhPWptrkoyz28wnI9V0aHeAuaKnak"
    second = first.replace(b"4hAc", b"4hEc")
    objects = Objects(backend)
    ref = objects.put(first)
    with pytest.raises(StoreError, match="same MD5"):
        objects.put(second)
    assert objects.get(ref) == first


def test_a_damaged_cache_heals_from_the_store(backend, tmp_path):
    objects = Objects(backend, tmp_path / "cache")
    ref = objects.put(b"hello")
    (tmp_path / "cache" / ref.sha256).write_bytes(b"hellp")
    assert objects.get(ref) == b"hello"
    assert (tmp_path / "cache" / ref.sha256).read_bytes() == b"hello"


def test_the_end_is_found_from_any_known_number(backend):
    inbox = Series(backend, "inbox", Arrival)
    for number in range(1, 12):
        assert inbox.last(0) == number - 1
        inbox.append(arrival(number))
    assert {inbox.last(known) for known in (0, 3, 10, 11)} == {11}


def test_a_gap_is_damage_and_not_the_end(backend):
    inbox = Series(backend, "inbox", Arrival)
    for number in (1, 2, 4):
        inbox.append(arrival(number))
    with pytest.raises(DamagedStoreError, match=r"00000003\.json is missing"):
        inbox.last(0)


@pytest.mark.parametrize("url", ["gs://bucket/x", "s3://", "s3://key:secret@bucket/x"])
def test_a_url_that_is_no_store_is_refused_without_echoing_secrets(url):
    with pytest.raises(InputError) as refusal:
        open_backend(url)
    assert "secret" not in str(refusal.value)
