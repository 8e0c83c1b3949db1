"""A folder of a git repository as a source, at a branch or a tag. Its files may be tracked by git or by DVC."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from qtuning.errors import InputError
from qtuning.lineage.pull import caches_in, quiet_dvc
from qtuning.operations.watch.source import File, Source, SourceError
from qtuning.scratch import scratch_folder

LIST_SECONDS = 120
CLONE_SECONDS = 3600


class Repository(Source):
    def __init__(self, url: str, rev: str | None, path: str) -> None:
        parts = urlsplit(url)
        if parts.password or (parts.username and parts.scheme.startswith("http")):
            raise InputError("The repository's URL holds credentials. Give them to git's credential helper instead.")
        self.url = str(Path(url).expanduser().resolve()) if Path(url).expanduser().exists() else url
        self.rev = rev or "HEAD"
        self.folder = PurePosixPath("/", path)
        self.location = f"{self.url}@{self.rev}:{self.folder}".rstrip("/")
        self._cleanup = ExitStack()

    def revision(self) -> str:
        return self._commit

    def files(self) -> list[File]:
        with self._explained("Check the path"):
            if not self._tree.isdir(str(self.folder)):
                raise SourceError(f"The source {self.location} is not a folder at that commit. Check the path.")
            found = self._tree.find(str(self.folder), detail=True)
        return [
            File(str(PurePosixPath("/", path).relative_to(self.folder)), info["size"] or 0, _hash(info) or self._commit)
            for path, info in found.items()
        ]

    def fetch(self, file: File, target: Path) -> None:
        with self._explained(f"Check that `dvc push` has sent {file.path}"):
            self._tree.get_file(str(self.folder / file.path), str(target))

    def close(self) -> None:
        vars(self).pop("_tree", None)
        self._cleanup.close()

    @cached_property
    def _commit(self) -> str:
        """The commit that the branch or tag names. It takes no clone, since most ticks find that it has not moved."""
        names = (
            ["HEAD"]
            if self.rev == "HEAD"
            else [f"refs/heads/{self.rev}", f"refs/tags/{self.rev}^{{}}", f"refs/tags/{self.rev}"]
        )
        listed = self._git(LIST_SECONDS, "ls-remote", "--", self.url, *names)
        commits = {name: commit for commit, name in map(str.split, listed.splitlines())}
        for name in names:
            if name in commits:
                return commits[name]
        raise SourceError(f"{self.url} has no branch or tag {self.rev!r}. Check --rev.")

    @cached_property
    def _tree(self) -> Any:
        """The commit's files. A checkout on this machine is read in place, with its own DVC cache and config."""
        from dvc.api import DVCFileSystem
        from dvc.repo import Repo

        if (Path(self.url) / ".git").exists():
            return DVCFileSystem(self.url, rev=self._commit)
        # DVC's own clone would stay in the temporary directory, with the rows in it.
        commit, scratch = self._commit, self._cleanup.enter_context(scratch_folder())
        self._git(CLONE_SECONDS, "clone", "--quiet", "--no-checkout", "--", self.url, str(scratch / "clone"))
        clone = Repo(str(scratch / "clone"), rev=commit, uninitialized=True, config=caches_in(scratch), url=self.url)
        return DVCFileSystem(self._cleanup.enter_context(clone))

    def _git(self, seconds: int, *arguments: str) -> str:
        try:
            git = subprocess.run(
                ["git", *arguments],
                env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=seconds,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SourceError(f"git did not read {self.url}: {error}. Check that git is installed.") from error
        if git.returncode:
            cause = git.stderr.strip().partition("\n")[0]
            raise SourceError(f"git cannot read {self.url} ({cause}). Check the URL and git's credentials.")
        return git.stdout

    @contextmanager
    def _explained(self, advice: str) -> Iterator[None]:
        try:
            with quiet_dvc(), _clones_of_imports(self._cleanup):
                yield
        except SourceError:
            raise
        except Exception as error:  # DVC lets the errors of git and of every file system through.
            cause = (str(error) or type(error).__name__).splitlines()[0]
            raise SourceError(f"DVC cannot read {self.location}: {cause}. {advice}.") from error


@contextmanager
def _clones_of_imports(cleanup: ExitStack) -> Iterator[None]:
    """Has `cleanup` remove the clones and caches that DVC makes meanwhile, for files that `dvc import` tracks."""
    from dvc.repo.open_repo import CACHE_DIRS, CLONES

    clones, caches = set(CLONES), set(CACHE_DIRS)
    try:
        yield
    finally:
        for url in CLONES.keys() - clones:
            cleanup.callback(shutil.rmtree, CLONES.pop(url)[0], ignore_errors=True)
        for url in CACHE_DIRS.keys() - caches:
            cleanup.callback(shutil.rmtree, CACHE_DIRS.pop(url), ignore_errors=True)


def _hash(info: dict[str, Any]) -> str | None:
    """The file's hash: git's if git tracks it, and DVC's otherwise."""
    return info.get("fs_info", {}).get("sha") or info.get("md5") or info.get("md5-dos2unix")
