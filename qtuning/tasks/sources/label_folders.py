"""A folder for each label, with a file for each text. The labels' folders may lie in one for each split."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.formats.text import open_text
from qtuning.tasks.sheet import Fault, Row, Sheet
from qtuning.tasks.splits import split_called, split_named

_TEXT_FILE = re.compile(r"(?!readme|licen[cs]e)[^._~][^.]*(\..*?\b(txt|text|eml|md)|(\.[0-9a-f]+)*)", re.I | re.S)
UNLABELLED = "unsup"
"""The IMDB reviews' folder of texts with no label."""


def texts_by_split(files: Iterable[str]) -> dict[str, list[str]]:
    """Nothing unless the training texts lie in two or more folders."""
    splits: dict[str, list[str]] = {}
    for file in sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file)):
        *folders, name = file.split("/")
        if folders and _TEXT_FILE.fullmatch(name) and not any(folder.startswith((".", "__")) for folder in folders):
            above = "" if len(folders) == 1 else split_named(folders[0]) if len(folders) == 2 else None
            if above is not None and not split_called(folders[-1]) and (above, folders[-1]) != ("train", UNLABELLED):
                splits.setdefault(above, []).append(file)
    loose = splits.pop("", [])
    if "train" not in splits:
        named = sum(split_named(file.rpartition("/")[2]) is not None for file in loose)
        splits = {"train": loose} if 3 * named < len(loose) else {}
    return splits if len({file.split("/")[-2] for file in splits.get("train", ())}) > 1 else {}


def label_sheet(name: str, files: Sequence[str], places: Mapping[str, Path]) -> Sheet:
    """Each file is read once, since a sheet's rows are passed over several times."""
    limits.check_size(name, sum(places[file].stat().st_size for file in files))
    read = [_row(file, places[file]) for file in files]

    def rows() -> Iterator[Row]:
        return enumerate(read, 1)

    return Sheet(name, ["text", "label"], rows, "file")


def _row(file: str, path: Path) -> dict[str, str] | Fault:
    try:
        text = "".join(open_text(file, path).pieces()).strip() if path.stat().st_size else ""
    except DataError:
        return Fault(f"{file} is not text", "Remove it")
    return {"text": text, "label": file.split("/")[-2]} if text else Fault(f"{file} is empty", "Remove it")
