"""Sorts the files of a watched source into drops: a file or a folder each, named by its stem."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from qtuning.operations.watch.source import File
from qtuning.store.encoding import canonical, sha256

_UNFINISHED = re.compile(r".*\.(part|partial|filepart|crdownload|download|tmp|temp|_copying_)", re.I | re.S)
_NOT_A_TASK = re.compile(
    r"[._~#].*|.*(~|\.(md|dvc|lock|swp|bak))|(readme|licen[cs]e)(\..*)?|dvc\.yaml|thumbs\.db|desktop\.ini", re.I | re.S
)


@dataclass(frozen=True)
class Drop:
    task: str
    files: tuple[File, ...]

    @property
    def entries(self) -> list[str]:
        """Its file or its folder. Several mean that they share a stem."""
        return sorted({file.path.partition("/")[0] for file in self.files})

    @property
    def fingerprint(self) -> str:
        return sha256(canonical([(file.path, file.size, file.stamp) for file in self.files]))


def find_drops(files: Iterable[File]) -> list[Drop]:
    """In the order in which they came. A folder is left out whole while one of its files is still being downloaded."""
    grouped: defaultdict[str, list[File]] = defaultdict(list)
    unfinished = set()
    for file in sorted(files, key=lambda file: file.path):
        parts = file.path.split("/")
        if "" in parts or len(parts) > 3 or any(map(_NOT_A_TASK.fullmatch, parts)):
            continue
        if any(map(_UNFINISHED.fullmatch, parts)):
            unfinished.add(parts[0])
        else:
            stem = parts[0] if parts[1:] else PurePosixPath(re.sub(r"(?i)\.gz$", "", parts[0])).stem
            grouped[as_text(stem)].append(file)
    drops = [Drop(task, tuple(files)) for task, files in grouped.items()]
    finished = (drop for drop in drops if unfinished.isdisjoint(drop.entries))
    return sorted(finished, key=lambda drop: (max(file.modified for file in drop.files), drop.task))


def as_text(name: str) -> str:
    """A file's name need not be UTF-8, and a record must be."""
    return os.fsencode(name).decode(errors="replace")
