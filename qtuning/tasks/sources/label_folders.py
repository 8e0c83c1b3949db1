"""A folder for each label, with a file for each text. The labels' folders may lie in one for each split."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.formats.decoding import choose_encoding, is_utf8, needs_whole, sample_of
from qtuning.tasks.formats.text import TextFile
from qtuning.tasks.options import DEFAULT_OPTIONS, ReadOptions
from qtuning.tasks.sheet import Fault, Row, Sheet
from qtuning.tasks.splits import split_called, split_named

_TEXT_FILE = re.compile(r"[^._~][^.]*(\..*?\b(txt|text|eml|md)|(\.[0-9a-f]+)*)", re.I | re.S)
_NOT_A_TEXT = re.compile(r"/([._~][^/]*|(readme|licen[cs]e)(\.\w+)?|thumbs\.db|desktop\.ini)$|/\.", re.I)
"""Hidden files, and those that describe a folder."""
UNLABELLED = "unsup"
"""The IMDB reviews' folder of texts with no label."""


def texts_by_split(files: Iterable[str]) -> dict[str, list[str]]:
    """The text files of each split. It is empty unless the training texts lie in two or more label folders."""
    splits: dict[str, list[str]] = {}
    for file in sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file)):
        *folders, name = file.split("/")
        hidden = _NOT_A_TEXT.search(file) or any(folder.startswith((".", "__")) for folder in folders)
        if folders and _TEXT_FILE.fullmatch(name) and not hidden:
            above = "" if len(folders) == 1 else split_named(folders[0]) if len(folders) == 2 else None
            if above is not None and not split_called(folders[-1]) and (above, folders[-1]) != ("train", UNLABELLED):
                splits.setdefault(above, []).append(file)
    loose = splits.pop("", [])
    if "train" not in splits:
        named = sum(split_named(file.rpartition("/")[2]) is not None for file in loose)
        splits = {"train": loose} if 3 * named < len(loose) else {}
    return splits if len({file.split("/")[-2] for file in splits.get("train", ())}) > 1 else {}


def label_sheet(
    name: str, files: Sequence[str], unread: Sequence[str], places: Mapping[str, Path], options: ReadOptions
) -> Sheet:
    """A sheet with a row for each file, and a bad row for each `unread` file that lies in a label's folder.

    The files are read once, since a sheet's rows are passed over many times.
    """
    limits.check_size(name, sum(places[file].stat().st_size for file in files))
    encodings = _encodings(name, {file: places[file] for file in files}, options)
    read = [_row(file, places[file], encodings.get(file)) for file in files]
    folders = tuple({file.rpartition("/")[0] + "/" for file in files})
    strays = (file for file in unread if file.startswith(folders) and not _NOT_A_TEXT.search(file))
    read += [Fault(f"{file} is not a text file directly in its label's folder", "Move or rename it") for file in strays]

    def rows() -> Iterator[Row]:
        return enumerate(read, 1)

    return Sheet(name, ["text", "label"], rows, "file")


def _encodings(name: str, places: Mapping[str, Path], options: ReadOptions) -> dict[str, str]:
    """The encoding of each file that is text. One text is too short to detect it from, so they are judged together."""
    encodings, legacy = {}, []
    for file, path in places.items():
        sample = sample_of([path])
        if is_utf8(sample) or needs_whole(sample):
            with suppress(DataError):  # It is binary, and becomes a bad row.
                encodings[file] = choose_encoding(file, sample, DEFAULT_OPTIONS)
        else:
            legacy.append(file)
    return encodings | dict.fromkeys(legacy, choose_encoding(name, sample_of(map(places.__getitem__, legacy)), options))


def _row(file: str, path: Path, encoding: str | None) -> dict[str, str] | Fault:
    if encoding is None:
        return Fault(f"{file} is not text", "Remove it")
    text = "".join(TextFile(file, path, encoding).pieces()).strip()
    return {"text": text, "label": file.split("/")[-2]} if text else Fault(f"{file} is empty", "Remove it")
