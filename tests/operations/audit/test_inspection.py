import json
import random
import shutil
from pathlib import Path

import pytest

from qtuning import Stream
from qtuning.errors import DamagedStoreError, NewerFormatError
from qtuning.operations.audit import replay as replay_module
from qtuning.store.encoding import FORMAT
from qtuning.store.layout import DVC_REMOTE
from qtuning.store.schema import Sealed
from qtuning.store.series import seal
from tests.streams import answers, rows, workspace_of


@pytest.fixture
def root(abc):
    return Path(abc.status().store)


def flip(path, seed=0):
    data = bytearray(path.read_bytes())
    bit = random.Random(seed).randrange(len(data) * 8)
    data[bit // 8] ^= 1 << bit % 8
    path.write_bytes(data)


def damaged(stream, **options):
    return {damage.key: damage for damage in stream.verify(**options).damaged}


def rewrite(stream, root, number):
    """A forger who makes the hashes right again, from this entry to the head."""
    log, parent = workspace_of(stream).store.log, None
    for later in sorted(n for n in log.listed() if n >= number):
        entry = log.get(later)
        forged = entry.model_copy(update={"actor": "someone else", "parent": parent or entry.parent})
        (root / log.key(later)).write_bytes(seal(forged))
        parent = log.get(later).hash


def test_a_flipped_bit_or_a_loss_in_any_file_is_found_and_repaired(abc, root, tmp_path):
    abc.rollback(1)
    abc.tag("old", 2)
    abc.retry("b")
    abc.add("waiting", rows())
    abc.add("last", rows(1))
    workspace_of(abc).store.backend.create("drafts/00000001-00000002.json", seal(Sealed()))
    copy = shutil.copytree(root, tmp_path / "copy")
    keys = sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
    keys = [key for key in keys if not key.startswith(DVC_REMOTE)]  # Those are hard links to the others.
    assert len(keys) > 50
    for seed, key in enumerate(keys):
        flip(root / key, seed)
        assert key in damaged(abc)
        shutil.copy(copy / key, root / key)
    for seed, key in enumerate(keys):
        flip(root / key, seed) if seed % 2 or key.startswith("inbox") else (root / key).unlink()
    assert abc.verify(repair_from=copy).ok
    assert all((root / key).read_bytes() == (copy / key).read_bytes() for key in keys if (root / key).exists())


def test_damage_names_the_tasks_that_depend_on_it(abc, root, tmp_path):
    (_, a), (_, b), _ = workspace_of(abc).head().steps()
    flip(root / b.training.snapshot.key)
    (root / a.training.memory.key).unlink()
    found = damaged(abc)
    assert found[b.training.snapshot.key].tasks == ["b"]
    assert (found[a.training.memory.key].tasks, found[a.training.memory.key].problem) == (["a", "b"], "is missing")
    auditor = Stream.clone(root, tmp_path / "auditor")
    assert answers(auditor, "c") == answers(abc, "c")
    with pytest.raises(DamagedStoreError, match="verify"):
        answers(auditor, "b")


def test_a_damaged_log_can_be_cloned_and_verified(root, tmp_path):
    (root / "log/00000002.json").unlink()
    assert list(damaged(Stream.clone(root, tmp_path / "auditor"))) == ["log/00000002.json"]


def test_a_damaged_copy_repairs_nothing(abc, root, tmp_path):
    key = workspace_of(abc).head().task("a").snapshot.key
    flip(root / key)
    result = abc.verify(repair_from=shutil.copytree(root, tmp_path / "copy"))
    assert (result.ok, result.repaired) == (False, [])


def test_a_log_cut_short_is_noticed(abc, root, tmp_path):
    head, copy = abc.status().hash, shutil.copytree(root, tmp_path / "copy")
    (root / "log/00000003.json").unlink()
    with pytest.raises(DamagedStoreError, match="cut short"):
        abc.status()
    assert list(damaged(abc)) == ["log/00000003.json"]
    stranger = Stream.clone(root, tmp_path / "stranger")
    assert stranger.verify().ok and not stranger.verify(expect=head).ok
    assert abc.verify(repair_from=copy, expect=head[:12]).ok


def test_a_rewritten_log_is_noticed(abc, root, tmp_path):
    head = abc.status().hash
    rewrite(abc, root, 1)
    with pytest.raises(DamagedStoreError, match="rewritten"):
        abc.status()
    assert not abc.verify().ok
    assert not Stream.clone(root, tmp_path / "stranger").verify(expect=head).ok


def test_one_rewritten_entry_breaks_the_chain(abc, root):
    entry = workspace_of(abc).store.log.get(1)
    (root / "log/00000001.json").write_bytes(seal(entry.model_copy(update={"actor": "someone else"})))
    assert list(damaged(abc)) == ["log/00000001.json"]
    with pytest.raises(DamagedStoreError, match="does not follow"):
        abc.log()


def test_a_newer_format_is_refused(abc, root):
    entry = workspace_of(abc).store.log.get(3)
    (root / "log/00000004.json").write_bytes(seal(entry.model_copy(update={"number": 4, "format": FORMAT + 1})))
    for command in (abc.status, abc.verify, lambda: abc.tag("x")):
        with pytest.raises(NewerFormatError, match=rf"format {FORMAT + 1}.*Upgrade qtuning"):
            command()
    assert json.loads((root / "log/00000004.json").read_bytes())["format"] == FORMAT + 1


def test_replay_makes_the_same_prompt_and_notices_another(abc, monkeypatch):
    assert [(replay.task, replay.identical) for replay in abc.verify(replay=3).replays] == [("c", True)]
    train = replay_module.train
    monkeypatch.setattr(
        replay_module, "train", lambda *given: train(*given[:-1], given[-1].model_copy(update={"seed": 9}))
    )
    assert not abc.verify(replay=3).ok
