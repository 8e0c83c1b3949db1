"""A file of text in any encoding."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import chardet

from qtuning.errors import DataError
from qtuning.tasks import limits

_SAMPLE_BYTES = 32 * 1024**2


@dataclass(frozen=True)
class TextFile:
    name: str
    path: Path
    encoding: str

    def lines(self) -> Iterator[str]:
        """Lines with their ends. Bytes that do not decode become surrogates, which make their row a bad one."""
        with self.path.open(encoding=self.encoding, errors="surrogateescape", newline="") as file:
            try:
                while line := file.readline(limits.LINE_CHARACTERS):
                    yield line
            except UnicodeError as error:
                raise DataError(f"{self.name} is not valid {self.encoding}. Save it again as UTF-8.") from error

    @property
    def notes(self) -> tuple[str, ...]:
        if self.encoding.lower().startswith(("utf", "ascii")):
            return ()
        return (f"{self.name} was read as {self.encoding}. If its letters look wrong, save it as UTF-8.",)


def open_text(name: str, path: Path) -> TextFile:
    with path.open("rb") as file:
        encoding = chardet.detect(
            file.read(_SAMPLE_BYTES),
            max_bytes=_SAMPLE_BYTES,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            exclude_encodings=["ascii", "utf-7"],
            prefer_superset=True,
            no_match_encoding="utf-8",
        )["encoding"]
    if encoding is None:
        raise DataError(f"{name} is not text, Parquet or an .xlsx workbook. Save it as CSV or JSON Lines.")
    return TextFile(name, path, encoding)
