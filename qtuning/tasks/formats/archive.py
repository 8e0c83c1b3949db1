"""Zip files. Members are unpacked under numbers, so no path in an archive is ever written to."""

import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from shutil import copyfileobj

from qtuning.errors import DataError
from qtuning.scratch import scratch_folder
from qtuning.tasks import limits


def members(name: str, path: Path) -> list[str] | None:
    """Lists the files in a zip file, without hidden ones. Returns None for a workbook or any other kind of file."""
    with path.open("rb") as file:
        if file.read(4) not in (b"PK\x03\x04", b"PK\x05\x06") or name.lower().endswith(".xlsx"):
            return None
    with _reading(name, path) as archive:
        files = [member for member in archive.infolist() if not member.is_dir()]
    if any(member.filename in ("[Content_Types].xml", "mimetype") for member in files):
        return None
    if len(files) > limits.ARCHIVE_FILES:
        raise DataError(f"{name} holds more than the limit of {limits.ARCHIVE_FILES:,} files. Make one table of them.")
    limits.check_size(name, sum(member.file_size for member in files), unpacked=True)  # zipfile reads no further.
    names = (member.filename for member in files)
    return [one for one in names if not one.startswith("__MACOSX/") and not one.rpartition("/")[2].startswith(".")]


def unpack(name: str, path: Path, wanted: Iterable[str], cleanup: ExitStack) -> dict[str, Path]:
    folder = cleanup.enter_context(scratch_folder())
    places = {member: folder / str(number) for number, member in enumerate(wanted)}
    with _reading(name, path) as archive:
        for member, place in places.items():
            with archive.open(member) as packed, place.open("wb") as file:
                copyfileobj(packed, file)
    return places


@contextmanager
def _reading(name: str, path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeError) as error:
        raise DataError(f"{name} is a damaged or cut zip file ({error}). Copy it again.") from error
    except RuntimeError as error:  # A password, or a method that zipfile lacks.
        raise DataError(f"{name} cannot be unpacked ({error}). Unpack it, and pass the folder.") from error
