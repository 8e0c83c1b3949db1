"""A file of text in any encoding."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import chardet

from qtuning.errors import DataError
from qtuning.tasks import limits

_SAMPLE_BYTES = 32 * 1024**2
_TERMINAL_CODES = re.compile(rb"[\x07\x08\x0b\x0c\x1a]|\x1b(?![$(])")
"""Texts from logs hold them, and chardet would take them for a sign of another encoding, or of binary data."""


@dataclass(frozen=True)
class TextFile:
    name: str
    path: Path
    encoding: str
    newline: str = ""
    """As `open` takes it. Where lines end in line feeds, a lone carriage return is part of a text."""

    def lines(self) -> Iterator[str]:
        for number, line in enumerate(self.pieces(), 1):
            if len(line) >= limits.LINE_CHARACTERS:
                raise DataError(
                    f"{self.name}, line {number}: it is longer than the limit of {limits.LINE_CHARACTERS:,} "
                    "characters. Check that the file has one row a line."
                )
            yield line

    def pieces(self) -> Iterator[str]:
        """Lines with their ends, overlong ones in parts. A byte that does not decode becomes a surrogate."""
        with self.path.open(encoding=self.encoding, errors="surrogateescape", newline=self.newline) as file:
            try:
                while line := file.readline(limits.LINE_CHARACTERS):
                    yield line
            except UnicodeError as error:
                raise DataError(f"{self.name} is not valid {self.encoding}. Save it again as UTF-8.") from error

    @property
    def notes(self) -> tuple[str, ...]:
        if self.encoding.lower().startswith("utf"):
            return ()
        return (f"{self.name} was read as {self.encoding}. If its letters look wrong, save it as UTF-8.",)


def open_text(name: str, path: Path) -> TextFile:
    with path.open("rb") as file:
        encoding = chardet.detect(
            _TERMINAL_CODES.sub(b" ", file.read(_SAMPLE_BYTES)),
            max_bytes=_SAMPLE_BYTES,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            exclude_encodings=["utf-7"],
        )["encoding"]
    if encoding is None:
        raise DataError(
            f"{name} holds binary data or many control characters. Save it as CSV, JSON Lines, Parquet or .xlsx."
        )
    text = TextFile(name, path, "utf-8" if encoding == "ascii" else encoding)  # the sample may end before the file
    ends = [line[-1] for line in islice(text.pieces(), 1000) if line.strip()]
    feeds = ends[:1] == ["\n"] or (ends[-1:] == ["\n"] and ends.count("\n") > ends.count("\r"))
    return replace(text, newline="\n") if feeds else text
