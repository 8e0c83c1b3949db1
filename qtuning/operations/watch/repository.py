"""A folder of a git repository as a source, at a branch or a tag. Its files may be tracked by git or by DVC."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from qtuning.errors import InputError
from qtuning.lineage.pull import quiet_dvc
from qtuning.operations.watch.source import File, Source, SourceError

GIT_SECONDS = 120


class Repository(Source):
    def __init__(self, url: str, rev: str | None, path: str) -> None:
        parts = urlsplit(url)
        if parts.password or (parts.username and parts.scheme.startswith("http")):
            raise InputError("The repository's URL holds credentials. Give them to git's credential helper instead.")
        self.url = str(Path(url).expanduser().resolve()) if Path(url).expanduser().exists() else url
        self.rev = rev or "HEAD"
        self.folder = PurePosixPath("/", path)
        self.location = f"{self.url}@{self.rev}:{self.folder}".rstrip("/")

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

    @cached_property
    def _commit(self) -> str:
        """Asked of the remote without a clone, since most ticks find it where it was."""
        names = (
            ["HEAD"]
            if self.rev == "HEAD"
            else [f"refs/heads/{self.rev}", f"refs/tags/{self.rev}^{{}}", f"refs/tags/{self.rev}"]
        )
        try:
            git = subprocess.run(
                ["git", "ls-remote", "--", self.url, *names],
                env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=GIT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SourceError(f"git did not list {self.url}: {error}. Check that git is installed.") from error
        if git.returncode:
            cause = git.stderr.strip().partition("\n")[0]
            raise SourceError(f"git cannot read {self.url} ({cause}). Check the URL and git's credentials.")
        commits = {name: commit for commit, name in map(str.split, git.stdout.splitlines())}
        for name in names:
            if name in commits:
                return commits[name]
        raise SourceError(f"{self.url} has no branch or tag {self.rev!r}. Check --rev.")

    @cached_property
    def _tree(self) -> Any:
        from dvc.api import DVCFileSystem

        return DVCFileSystem(self.url, rev=self._commit, skip_instance_cache=True)

    @contextmanager
    def _explained(self, advice: str) -> Iterator[None]:
        try:
            with quiet_dvc():
                yield
        except SourceError:
            raise
        except Exception as error:  # DVC lets the errors of git and of every file system through.
            cause = (str(error) or type(error).__name__).splitlines()[0]
            raise SourceError(f"DVC cannot read {self.location}: {cause}. {advice}.") from error


def _hash(info: dict[str, Any]) -> str | None:
    """Git's if git holds the file, and DVC's otherwise."""
    return info.get("fs_info", {}).get("sha") or info.get("md5") or info.get("md5-dos2unix")
