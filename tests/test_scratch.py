"""What a stream keeps on a machine that others use too."""

import os
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from qtuning import Stream
from qtuning.scratch import remove_abandoned
from tests.streams import cli, new_stream, teach

HOLDER = """
import sys
from qtuning import Stream
from qtuning.scratch import scratch_folder
Stream(sys.argv[1])
with scratch_folder() as folder:
    (folder / "rows").write_text("rows")
    print(folder, flush=True)
    input()
"""


@contextmanager
def holder(workspace, temporary):
    """A process that keeps a file in a scratch folder."""
    command, environment = [sys.executable, "-c", HOLDER, workspace], os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Path(os.fsdecode(process.stdout.readline().strip())) / "rows"
        finally:
            process.kill()


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def test_the_next_command_and_erase_remove_what_the_dead_left_and_nothing_of_the_living(tmp_path):
    stream, temporary = new_stream(tmp_path / "workspace"), tmp_path / "another temporary directory"
    teach(stream, "a")
    (temporary / "qtuning-scratch-notes").mkdir(parents=True)
    assert str(temporary) != tempfile.gettempdir()
    with holder(tmp_path / "workspace", temporary) as living:
        for sweep in (lambda: cli("-C", tmp_path / "workspace", "status"), lambda: stream.erase("a")):
            with holder(tmp_path / "workspace", temporary) as dead:
                assert mode(dead.parents[1]) == 0o700
            assert dead.exists()
            sweep()
            assert (dead.parents[1].exists(), living.exists()) == (False, True)
    remove_abandoned(temporary)
    assert [path.name for path in temporary.iterdir()] == ["qtuning-scratch-notes"]


@pytest.mark.parametrize(("mask", "expected"), [(0o022, 0o750), (0o002, 0o770), (0o077, 0o700)])
def test_a_new_workspace_and_store_are_closed_to_others_and_the_group_follows_the_umask(
    tmp_path, umask, mask, expected
):
    umask(mask)
    (tmp_path / "empty").mkdir()
    new_stream(tmp_path / "inside")
    new_stream(tmp_path / "empty", tmp_path / "store")
    Stream.clone(tmp_path / "store", tmp_path / "clone")
    assert {mode(tmp_path / name) for name in ("inside", "inside/store", "empty", "store", "clone")} == {expected}


def test_a_folder_with_other_files_keeps_its_mode_and_ours_in_it_are_closed(tmp_path, umask):
    for name in ("project", "data"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "theirs.txt").touch()
    stream = new_stream(tmp_path / "project", tmp_path / "data")
    teach(stream, "a", "b")
    stream.erase("a")
    for folder in (tmp_path / "project", tmp_path / "data"):
        assert mode(folder) == 0o755
        assert {mode(path) for path in folder.iterdir() if path.is_dir()} == {0o750}
