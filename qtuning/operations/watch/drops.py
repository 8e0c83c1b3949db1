"""Sorts the files of a watched source into drops: a file or a folder each, named by its stem."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from qtuning.operations.watch.source import File
from qtuning.store.encoding import canonical, sha256
from qtuning.tasks.splits import split_called

_UNFINISHED = re.compile(r".*\.(part|partial|filepart|crdownload|download|tmp|temp|_copying_)", re.I | re.S)
_PACKED = re.compile(r"\.gz$|(?<=\.csv|\.tsv|\.txt)\.zip$|(?<=\.json)\.zip$|(?<=\.jsonl)\.zip$", re.I)
_NOT_A_TASK = re.compile(
    r"[._~#].*|.*(~|\.(md|dvc|lock|swp|bak))|(readme|licen[cs]e)(\..*)?|dvc\.yaml|thumbs\.db|desktop\.ini", re.I | re.S
)


_EXTRAS = ("labels", "unlabelled", "unlabeled")


@dataclass(frozen=True)
class Drop:
    task: str
    files: tuple[File, ...]
    instructions: File | None = None
    part: str | None = None
    """If this drop is one of a task's appends, the path of its file or folder."""

    @property
    def entries(self) -> list[str]:
        """The names of its files or folders at the top of the source. More than one is a clash of stems."""
        return [self.part] if self.part else sorted({file.path.partition("/")[0] for file in self.files})

    @property
    def all_files(self) -> tuple[File, ...]:
        return (*self.files, self.instructions) if self.instructions else self.files

    def parts(self) -> list["Drop"]:
        """Splits the drop into appends: the file at the top, and then each entry of the task's folder by name.

        Files there that are called just `train`, `test`, `labels` or `unlabelled` form one append, before the others.
        """
        grouped: defaultdict[tuple[int, str], list[File]] = defaultdict(list)
        for file in self.files:
            top, *below = file.path.split("/")
            whole = not below or split_called(stem := below[0].partition(".")[0]) or stem.lower() in _EXTRAS
            grouped[(bool(below), top) if whole else (2, f"{top}/{below[0]}")].append(file)
        order = sorted(grouped, key=lambda key: (key[0], re.sub(r"\d+", lambda number: number[0].zfill(20), key[1])))
        return [replace(self, files=tuple(grouped[key]), part=key[1]) for key in order]

    @property
    def fingerprint(self) -> str:
        return sha256(canonical([(file.path, file.size, file.stamp) for file in self.all_files]))


def instructions_in(files: Iterable[File]) -> dict[str, File]:
    """The NAME.toml files at the top of a source, by task."""
    on_top = (file for file in files if "/" not in file.path and not _NOT_A_TASK.fullmatch(file.path))
    return {as_text(file.path[: -len(".toml")]): file for file in on_top if file.path.lower().endswith(".toml")}


def find_drops(files: Iterable[File]) -> list[Drop]:
    """The drops, oldest first. A folder is left out whole while one of its files is still being downloaded."""
    grouped: defaultdict[str, list[File]] = defaultdict(list)
    ordered = sorted(files, key=lambda file: file.path)
    unfinished, instructions = set(), instructions_in(ordered)
    for file in ordered:
        parts = file.path.split("/")
        if "" in parts or len(parts) > 4 or any(map(_NOT_A_TASK.fullmatch, parts)):
            continue
        if any(map(_UNFINISHED.fullmatch, parts)):
            unfinished.add(parts[0])
        elif parts[1:]:
            grouped[as_text(parts[0])].append(file)
        elif not parts[0].lower().endswith(".toml"):
            grouped[as_text(PurePosixPath(_PACKED.sub("", parts[0])).stem)].append(file)
    drops = [Drop(task, tuple(files), instructions.get(task)) for task, files in grouped.items()]
    finished = (drop for drop in drops if unfinished.isdisjoint(drop.entries))
    return sorted(finished, key=lambda drop: (max(file.modified for file in drop.files), drop.task))


def as_text(name: str) -> str:
    """A file's name with any bytes that are not UTF-8 replaced, so that a record can hold it."""
    return os.fsencode(name).decode(errors="replace")
