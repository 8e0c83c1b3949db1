"""Reads a text file line by line."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.formats.decoding import choose_encoding, sample_of
from qtuning.tasks.options import ReadOptions


@dataclass(frozen=True)
class TextFile:
    name: str
    path: Path
    encoding: str
    newline: str = ""
    """The `newline` argument of `open`. Where lines end in line feeds, a lone carriage return is part of a text."""

    def lines(self) -> Iterator[str]:
        for number, line in enumerate(self.pieces(), 1):
            if len(line) >= limits.LINE_CHARACTERS:
                raise DataError(
                    f"{self.name}, line {number}: it is longer than the limit of {limits.LINE_CHARACTERS:,} "
                    "characters. Check that the file has one row a line."
                )
            yield line

    def pieces(self) -> Iterator[str]:
        """Yields each line with its line end, or an overlong line in parts. An undecodable byte becomes a surrogate."""
        with self.path.open(encoding=self.encoding, errors="surrogateescape", newline=self.newline) as file:
            try:
                while line := file.readline(limits.LINE_CHARACTERS):
                    yield line
            except UnicodeError as error:
                raise DataError(
                    f"{self.name} is not valid {self.encoding}. Name its encoding with --encoding, or save it as UTF-8."
                ) from error

    @property
    def notes(self) -> tuple[str, ...]:
        if self.encoding.lower().startswith("utf"):
            return ()
        usual_name = self.encoding.replace("cp125", "Windows-125")
        return (f"{self.name} was read as {usual_name}. If its letters look wrong, pass --encoding.",)


def open_text(name: str, path: Path, options: ReadOptions) -> TextFile:
    text = TextFile(name, path, choose_encoding(name, sample_of([path]), options))
    ends = [line[-1] for line in islice(text.pieces(), 1000) if line.strip()]
    feeds = ends[:1] == ["\n"] or (ends[-1:] == ["\n"] and ends.count("\n") > ends.count("\r"))
    return replace(text, newline="\n") if feeds else text
