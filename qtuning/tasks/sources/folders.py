"""Local files, and folders: of split files, or with a folder for each label."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.columns import LABELS, TEXTS, fold
from qtuning.tasks.examples import find_roles
from qtuning.tasks.formats.archive import members, unpack
from qtuning.tasks.formats.files import open_file
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.report import some_of
from qtuning.tasks.sheet import Fault, Sheet, Source, is_blank, spell
from qtuning.tasks.sources.label_folders import label_sheet, texts_by_split
from qtuning.tasks.sources.objects import open_saved
from qtuning.tasks.splits import extra_named, split_named

_DATA_FILE = re.compile(
    r".+\.(csv|tsv|tab|txt|json|jsonl|ndjson|parquet|pq|xlsx|ya?ml|conll|iob2?|bio)(\.gz|\.zip)?", re.I
)
_SECOND_CHOICE = re.compile(r"\.(ya?ml|zip)$", re.I)
_NOT_DATA = re.compile(r"[._~]|readme|licen[cs]e", re.I)
SAVED_DATASET_MARKS = ("dataset_dict.json", "state.json")


Fetch = Callable[[list[str]], Mapping[str, Path]]
"""Takes the names of some of a folder's files, and returns a local path for each."""


def open_path(name: str, path: Path, options: ReadOptions, cleanup: ExitStack) -> Source:
    origin = str(path.resolve())
    if not path.is_dir():
        limits.check_size(name, path.stat().st_size)
        if (inside := members(name, path)) is None or len(inside) == 1:
            return _open_one(name, origin, path, options, cleanup)
        listed = _without_wrapping(inside)

        def fetch(files: list[str]) -> dict[str, Path]:
            return dict(zip(files, unpack(name, path, map(listed.__getitem__, files), cleanup).values(), strict=True))

        return open_folder(name, origin, listed, fetch, options, cleanup)
    if any((path / mark).exists() for mark in SAVED_DATASET_MARKS):
        return replace(open_saved(name, path), origin=origin)
    found = (file for pattern in ("*", "*/*", "*/*/*", "*/*/*/*") for file in path.glob(pattern) if file.is_file())
    files = [file.relative_to(path).as_posix() for file in found]
    return open_folder(name, origin, files, lambda wanted: {file: path / file for file in wanted}, options, cleanup)


def open_folder(
    name: str, origin: str, files: Collection[str], fetch: Fetch, options: ReadOptions, cleanup: ExitStack
) -> Source:
    """Opens a folder on disk, on S3 or in a zip file. Only its data files are fetched."""
    data = [file for file in sorted(files) if _DATA_FILE.fullmatch(file) and not _NOT_DATA.match(Path(file).name)]
    extras: dict[str, list[Sheet]] = {}
    is_label_folder = "train" not in map(split_named, data) and bool(texts_by_split(files))
    places = (
        fetch(found) if (found := [f for f in data if extra_named(f) and not (is_label_folder and "/" in f)]) else {}
    )
    for file, path in places.items():
        role = extra_named(file) or ""
        with suppress(DataError) if role == "labels" else nullcontext():  # Other tools have files of that name too.
            own = options if role == "unlabelled" else ReadOptions(encoding=options.encoding)
            sheet = open_split_file(f"{name.rstrip('/')}/{file}", path, own, cleanup)
            if role == "unlabelled" or not _has_labelled_texts(sheet):
                extras.setdefault(role, []).append(sheet)
                files = [other for other in files if other != file]
    if extras and not is_label_folder and not {*data} & {*files}:
        return Source(name, origin, {}, extras=extras)
    return replace(_open_splits(name, origin, files, fetch, options, cleanup), extras=extras)


def _has_labelled_texts(sheet: Sheet) -> bool:
    """Whether a file called `labels` is the task's rows, as it is if a text column stands beside recurring labels."""
    head, labels = sheet.head(), [column for column in sheet.columns if fold(column) in LABELS]
    texts = [column for column in sheet.columns if fold(column) in TEXTS]
    recurs = any(len({spell(row.get(column)) for row in head}) < len(head) for column in labels)
    return bool(texts and labels) and (recurs or any(fold(column) != "description" for column in texts))


def _open_splits(
    name: str, origin: str, files: Collection[str], fetch: Fetch, options: ReadOptions, cleanup: ExitStack
) -> Source:
    on_top = {split_named(file) for file in files if "/" not in file and _DATA_FILE.fullmatch(file)}
    if "train" not in on_top and (texts := texts_by_split(files)):
        read = [file for own in texts.values() for file in own]
        places, unread = fetch(read), sorted(set(files) - set(read))
        notes = (f"{name}: files that were left out: {some_of(unread)}.",) if unread else ()
        sheets = {split: [label_sheet(name, own, unread, places, options)] for split, own in texts.items()}
        return Source(name, origin, sheets, notes=notes)
    chosen, others = split_files(name, files)
    places = fetch([file for shards in chosen.values() for file in shards])
    if list(chosen) == [""]:
        lone = chosen[""][0]
        return _open_one(f"{name.rstrip('/')}/{lone}", f"{origin.rstrip('/')}/{lone}", places[lone], options, cleanup)
    splits = {
        split: [open_split_file(f"{name.rstrip('/')}/{file}", places[file], options, cleanup) for file in shards]
        for split, shards in chosen.items()
    }
    for file, path in fetch(others).items() if others else ():
        if _has_more_rows(file, path, splits, options, cleanup):
            raise DataError(
                f"{name}: {file} has rows that the other files lack, and its name says no split. "
                "Add them to the train file, name it after a split, or move it away."
            )
    joined = (f"{name}: {len(shards)} files were joined as {split}." for split, shards in chosen.items() if shards[1:])
    left_out = [f"{name}: {', '.join(others[:5])} named no split and was left out."] if others else []
    return Source(name, origin, splits, notes=(*left_out, *joined))


def _has_more_rows(
    name: str, path: Path, splits: Mapping[str, Sequence[Sheet]], options: ReadOptions, cleanup: ExitStack
) -> bool:
    """Whether a file beside the splits has their columns, and labelled texts that none of them has."""
    sheets = [sheet for shards in splits.values() for sheet in shards]
    try:
        other = open_split_file(name, path, options, cleanup)
        ours, theirs = find_roles(sheets[0], options), find_roles(other, options)
        rows = (row for _, row in other.rows() if not isinstance(row, Fault))
        needed = [column for role, column in theirs.items() if role != "text_pair"]
        texts = {spell(row[theirs["text"]]) for row in rows if not any(is_blank(row.get(one)) for one in needed)}
    except DataError:  # It is no table of this task.
        return False
    if [*map(fold, ours.values())] != [*map(fold, theirs.values())]:
        return False
    for sheet in sheets:
        texts.difference_update(spell(row.get(ours["text"])) for _, row in sheet.rows() if not isinstance(row, Fault))
    return bool(texts)


def _open_one(name: str, origin: str, path: Path, options: ReadOptions, cleanup: ExitStack) -> Source:
    return Source(name, origin, {split: [sheet] for split, sheet in open_file(name, path, options, cleanup).items()})


def _without_wrapping(files: list[str]) -> dict[str, str]:
    """Maps each file's path without the leading folders that all files share to its full path."""
    shared = os.path.commonprefix([file.split("/")[:-1] for file in files])  # noqa: RUF071
    return {"/".join(file.split("/")[len(shared) :]): file for file in files}


def open_split_file(name: str, path: Path, options: ReadOptions, cleanup: ExitStack) -> Sheet:
    sheets = open_file(name, path, options, cleanup)
    if len(sheets) > 1:
        raise DataError(f"{name} is one split, and holds tables for several. Pass that file itself.")
    return sheets["train"]


def split_files(name: str, files: Iterable[str]) -> tuple[dict[str, list[str]], list[str]]:
    """A folder's data files by split, and those that name no split. If there is only one file, it is under ""."""
    splits: dict[str, list[str]] = {}
    paths = {file: path for file in sorted(files) if len((path := PurePosixPath(file)).parts) <= 2}
    data = [
        file
        for file, path in paths.items()
        if _DATA_FILE.fullmatch(path.name) and not any(map(_NOT_DATA.match, path.parts))
    ]
    # Beside a table, a YAML file is likely its configuration, and a zip file its packed copy.
    for file in [file for file in data if not _SECOND_CHOICE.search(file)] or data:
        path = paths[file]
        splits.setdefault(split_named(path.parent.name) or split_named(path.name) or "", []).append(file)
    if list(splits) == [""] and len(splits[""]) == 1:
        return splits, []
    others = splits.pop("", [])
    if "train" not in splits and (others or not splits):
        held = ", ".join([file for shards in splits.values() for file in shards][:5] + others[:5]) or "no data files"
        raise DataError(f"{name} has no train file: it holds {held}. Name one as in train.csv, or pass a single file.")
    for split, shards in splits.items():
        if len(shards) > 1 and len({re.sub(r"\d+", "0", shard) for shard in shards}) > 1:
            raise DataError(f"{name}: {' or '.join(shards[:5])} could be the {split} file. Keep one of them there.")
    return splits, others
