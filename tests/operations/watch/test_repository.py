"""A git repository as a source, with one task tracked by DVC and one by git."""

import shutil
import subprocess
import tempfile
from contextlib import closing

import pytest
from dvc.repo import Repo
from dvc.repo.open_repo import clean_repos

from qtuning.errors import InputError
from qtuning.operations.ingest.attempts import FileMarks
from qtuning.operations.watch.collection import Collection
from qtuning.operations.watch.locations import open_watched
from qtuning.operations.watch.source import SourceError
from tests.drops import put, task_csv
from tests.streams import drain, new_stream, workspace_of


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Change the tasks")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    folder = tmp_path / "repository"
    put(folder, "tasks/large/train.csv", task_csv(1))
    put(folder, "tasks/small.csv", task_csv(2))
    git(folder, "init", "--initial-branch", "main")
    with Repo.init(str(folder)) as dvc, dvc.config.edit() as config:
        config["remote"]["data"] = {"url": str(tmp_path / "remote")}
        config["core"]["remote"] = "data"
    with Repo(str(folder)) as dvc:
        dvc.add(str(folder / "tasks/large"))
        dvc.push()
    commit(folder)
    git(folder, "tag", "--annotate", "v1", "--message", "First")
    return folder


def collect(stream, source):
    with closing(source):
        return Collection(workspace_of(stream), source, FileMarks(workspace_of(stream))).collect()


def test_the_log_records_the_commit_and_only_what_a_commit_changed_is_fetched(repository, tmp_path):
    stream, url, first = new_stream(tmp_path / "workspace"), repository.as_uri(), git(repository, "rev-parse", "HEAD")
    assert collect(stream, open_watched("tasks", url, "main")).added == ["large", "small"]
    drain(stream)
    step = stream.show(task="large").steps[0]
    assert (step.origin, step.origin_revision) == (f"{url}@main:/tasks/large", first)

    unmoved = open_watched("tasks", url, "main")
    unmoved.files = lambda: pytest.fail("The repository was cloned for nothing.")
    assert collect(stream, unmoved).added == []

    put(repository, "tasks/small.csv", task_csv(3))
    second = commit(repository)
    for file in (tmp_path / "remote").rglob("*"):
        if file.is_file() and file.suffix != ".dir":
            file.unlink()
    collected = collect(stream, open_watched("tasks", url, "main"))
    assert (collected.added, collected.problems) == (["small"], [])
    assert workspace_of(stream).store.inbox.get(3).origin.revision == second
    assert open_watched("tasks", url, "v1").revision() == first


def test_data_that_was_not_pushed_yet_is_asked_for_again(repository, tmp_path):
    stream = new_stream(tmp_path / "workspace")
    shutil.rmtree(repository / ".dvc/cache")
    (data,) = (file for file in (tmp_path / "remote").rglob("*") if file.is_file() and file.suffix != ".dir")
    data.rename(tmp_path / "aside")
    collected = collect(stream, open_watched("tasks", str(repository), "v1"))
    assert collected.added == ["small"]
    assert "dvc push" in collected.problems[0]
    (tmp_path / "aside").rename(data)
    assert collect(stream, open_watched("tasks", str(repository), "v1")).added == ["large"]
    assert git(repository, "status", "--porcelain") == ""


@pytest.mark.parametrize("place", ["checkout", "bare", "url"])
def test_reading_leaves_no_row_in_a_clone_or_in_dvc_s_shared_cache(repository, tmp_path, monkeypatch, place):
    """One more task is imported from another repository, which DVC clones by itself."""
    upstream, temporary = shutil.copytree(repository, tmp_path / "upstream"), tmp_path / "temporary"
    with Repo(str(repository)) as dvc:
        dvc.imp(upstream.as_uri(), "tasks/large", str(repository / "tasks/imported"))
    clean_repos()
    commit(repository)
    git(tmp_path, "clone", "--bare", repository, "bare.git")
    stream = new_stream(tmp_path / "workspace")
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("DVC_GLOBAL_CONFIG_DIR", str(tmp_path / "global"))
    put(tmp_path / "global", "config", f"[cache]\ndir = {temporary / 'shared'}\n".encode())

    url = {"checkout": str(repository), "bare": str(tmp_path / "bare.git"), "url": repository.as_uri()}[place]
    assert collect(stream, open_watched("tasks", url, "main")).added == ["imported", "large", "small"]
    assert [path.name for path in temporary.iterdir() if path.name != "shared"] == []
    assert [path for path in temporary.rglob("*") if path.is_file() and path.suffix != ".dir"] == []


def test_a_wrong_repository_branch_or_path_is_named(repository, tmp_path):
    with pytest.raises(SourceError, match="git cannot read"):
        open_watched("tasks", str(tmp_path / "nowhere")).revision()
    with pytest.raises(SourceError, match="no branch or tag 'v2'"):
        open_watched("tasks", str(repository), "v2").revision()
    with pytest.raises(SourceError, match="not a folder"):
        open_watched("elsewhere", str(repository)).files()


def test_credentials_in_the_url_are_refused_and_not_repeated():
    with pytest.raises(InputError, match="credential helper") as refusal:
        open_watched("tasks", "https://me:hunter2@127.0.0.1/tasks.git")
    assert "hunter2" not in str(refusal.value)
