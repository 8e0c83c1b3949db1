"""Local files, and folders of split files."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePosixPath

from qtuning.errors import DataError
from qtuning.tasks.formats.files import open_file
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Sheet, Source
from qtuning.tasks.sources.objects import open_saved
from qtuning.tasks.splits import split_named

_DATA_FILE = re.compile(r".+\.(csv|tsv|tab|txt|json|jsonl|ndjson|parquet|pq|xlsx)(\.gz)?", re.I)
_NOT_DATA = re.compile(r"[._~]|readme|licen[cs]e", re.I)
SAVED_DATASET_MARKS = ("dataset_dict.json", "state.json")


def open_path(name: str, path: Path, options: ReadOptions, cleanup: ExitStack) -> Source:
    origin = str(path.resolve())
    if not path.is_dir():
        return Source(
            name, origin, {split: [sheet] for split, sheet in open_file(name, path, options, cleanup).items()}
        )
    if any((path / mark).exists() for mark in SAVED_DATASET_MARKS):
        return replace(open_saved(name, path), origin=origin)
    found = (file.relative_to(path).as_posix() for pattern in ("*", "*/*") for file in path.glob(pattern))
    files, notes = split_files(name, (file for file in found if (path / file).is_file()))
    if list(files) == [""]:
        return open_path(f"{name.rstrip('/')}/{files[''][0]}", path / files[""][0], options, cleanup)
    splits = {
        split: [open_split_file(f"{name.rstrip('/')}/{file}", path / file, options, cleanup) for file in shards]
        for split, shards in files.items()
    }
    return Source(name, origin, splits, notes=notes)


def open_split_file(name: str, path: Path, options: ReadOptions, cleanup: ExitStack) -> Sheet:
    sheets = open_file(name, path, options, cleanup)
    if len(sheets) > 1:
        raise DataError(f"{name} is one split, and holds worksheets for several. Pass the workbook itself.")
    return sheets["train"]


def split_files(name: str, files: Iterable[str]) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """Sorts a folder's files into splits, with notes on the rest. A lone file that names no split is under ""."""
    splits: dict[str, list[str]] = {}
    for file in sorted(files):
        path = PurePosixPath(file)
        if len(path.parts) <= 2 and _DATA_FILE.fullmatch(path.name) and not any(map(_NOT_DATA.match, path.parts)):
            splits.setdefault(split_named(path.parent.name) or split_named(path.name) or "", []).append(file)
    if list(splits) == [""] and len(splits[""]) == 1:
        return splits, ()
    others = splits.pop("", [])
    if "train" not in splits and (others or not splits):
        held = ", ".join([file for shards in splits.values() for file in shards][:5] + others[:5]) or "no data files"
        raise DataError(f"{name} has no train file: it holds {held}. Name one as in train.csv, or pass a single file.")
    for split, shards in splits.items():
        if len(shards) > 1 and len({re.sub(r"\d+", "0", shard) for shard in shards}) > 1:
            raise DataError(f"{name}: {' or '.join(shards[:5])} could be the {split} file. Keep one of them there.")
    notes = [f"{name}: {', '.join(others[:5])} named no split and was left out."] if others else []
    notes += [f"{name}: {len(shards)} files were joined as {split}." for split, shards in splits.items() if shards[1:]]
    return splits, tuple(notes)
