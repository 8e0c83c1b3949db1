"""Opens one file. Its content decides its format."""

import gzip
import zlib
from contextlib import ExitStack
from io import BufferedIOBase
from pathlib import Path

from qtuning.errors import DataError
from qtuning.scratch import scratch_folder
from qtuning.tasks import limits
from qtuning.tasks.formats.archive import members, unpack
from qtuning.tasks.formats.columnar import read_parquet
from qtuning.tasks.formats.conll import read_conll
from qtuning.tasks.formats.delimited import read_delimited
from qtuning.tasks.formats.fasttext import read_fasttext
from qtuning.tasks.formats.json_records import read_json
from qtuning.tasks.formats.rasa import read_rasa
from qtuning.tasks.formats.text import open_text
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Sheet

TEXT_FORMATS = (read_json, read_fasttext, read_rasa, read_conll)
"""Each function returns None for a file that is not in its format."""


def open_file(name: str, path: Path, options: ReadOptions, cleanup: ExitStack) -> dict[str, Sheet]:
    """Opens a file's tables by split. Most formats hold one, as `train`. A workbook or JSON can hold several."""
    limits.check_size(name, path.stat().st_size)
    if _signature(path).startswith(b"\x1f\x8b"):
        try:
            with gzip.open(path) as packed:
                path = spool(name, packed, cleanup)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DataError(f"{name} is a damaged or cut gzip file ({error}). Copy it again.") from error
    elif (inside := members(name, path)) is not None:
        if len(inside) != 1:
            raise DataError(f"{name} is a zip file within other data, and holds {len(inside):,} files. Unpack it.")
        name, path = f"{name}/{inside[0]}", unpack(name, path, inside, cleanup)[inside[0]]

    signature = _signature(path)
    if signature == b"PAR1":
        return {"train": read_parquet(name, path)}
    if signature == b"PK\x03\x04":
        from qtuning.tasks.formats.workbook import read_workbook

        return read_workbook(name, path, options, cleanup)
    if signature == b"\xd0\xcf\x11\xe0":
        raise DataError(f"{name} is an old .xls workbook, or has a password. Save it as plain .xlsx or as CSV.")
    file = open_text(name, path, options)
    if not any(line.strip() for line in file.pieces()):
        raise DataError(f"{name} is empty. Export it again.")
    found = next(filter(None, (read(file, options) for read in TEXT_FORMATS)), None)
    return found or {"train": read_delimited(file, options)}


def spool(name: str, stream: BufferedIOBase, cleanup: ExitStack) -> Path:
    """Copies a stream to a temporary file, since rows are read more than once."""
    path = cleanup.enter_context(scratch_folder()) / "data"
    with path.open("wb") as file:
        while block := stream.read(1 << 20):
            limits.check_size(name, file.tell() + len(block), unpacked=True)
            file.write(block)
    return path


def _signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)
