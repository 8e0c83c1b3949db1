"""Whatever a path holds, and whatever has become of an object, DVC reads the store and leaves it as it is."""

import errno
import os
import string
import subprocess
import sys
from pathlib import Path

import pytest

from qtuning import InputError
from qtuning.lineage.pull import pull
from tests.streams import cli, drain, new_stream, rows, teach, workspace_of

EVERY = "".join(map(chr, range(1, 128))).translate(dict.fromkeys(map(ord, string.ascii_letters + "/")))
NAMES = [EVERY, "${x} {0} %(x)s {{y}}", "\"\"\"''' é 配 ", "a{b"]


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
@pytest.mark.parametrize("inside", [True, False])
def test_a_stream_learns_at_any_path(tmp_path, name, inside):
    stream = new_stream(tmp_path / name, None if inside else tmp_path / "stores" / name)
    assert teach(stream, "a")[0].kind == "learn" and stream.verify().ok
    assert type(stream)(tmp_path / name).status().tasks == ["a"]


def test_a_bucket_s_prefix_may_hold_braces(bucket, tmp_path):
    stream = new_stream(tmp_path, f"{bucket}/{{team}}")
    stream.add("a", rows())
    assert len(pull(stream.status().store, workspace_of(stream).store.inbox.get(1).data)) == 3


def test_a_path_that_is_not_utf_8_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not UTF-8"):
        new_stream(tmp_path / os.fsdecode(b"\xff"))


def test_no_pull_deletes_a_damaged_object(tmp_path):
    stream = new_stream(tmp_path / "workspace", tmp_path / "{store}")
    teach(stream, "a")
    stream.add("b", rows(2))
    paths = [tmp_path / "{store}" / workspace_of(stream).store.inbox.get(number).data.train.key for number in (1, 2)]
    for path, mode in zip(paths, (paths[0].stat().st_mode, 0o644), strict=True):  # The second is as format 1 wrote it.
        path.chmod(0o644)
        path.write_bytes(b"damaged")
        path.chmod(mode)
    assert "is damaged" in drain(stream)[0].reason
    run = subprocess.run([sys.executable, "-m", "dvc", "pull"], cwd=tmp_path / "workspace", capture_output=True)
    assert [path.read_bytes() for path in paths] == [b"damaged"] * 2
    pulled = sorted(path.name for path in (tmp_path / "workspace/lineage/data/1").iterdir())
    assert (run.returncode, pulled) == (1, ["test.parquet", "validation.parquet"])


def test_a_report_that_fails_leaves_the_older_one(tmp_path, monkeypatch):
    stream, write = new_stream(tmp_path / "workspace"), Path.write_bytes
    whole = Path(stream.report(tmp_path / "report.html").path).read_bytes()

    def fill_up(path, data):
        write(path, data[:10])
        raise OSError(errno.EFBIG, "File too large", str(path))

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    run = cli("-C", tmp_path / "workspace", "report", "-o", tmp_path / "report.html")
    assert run.err == f"error: {tmp_path / 'report.html'}: File too large.\n"
    assert [path.read_bytes() for path in tmp_path.iterdir() if path.is_file()] == [whole]


def test_verify_works_in_a_workspace_that_cannot_be_written_to(tmp_path, monkeypatch):
    stream = new_stream(tmp_path)
    teach(stream, "a")
    (tmp_path / "dvc.lock").unlink()

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    assert cli("-C", tmp_path, "verify").code == 0
