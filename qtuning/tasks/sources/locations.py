"""Opens a source, which may be a path, an S3 URL, a Hub id, standard input or a Python object."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

from qtuning.errors import DataError
from qtuning.tasks.formats.files import spool
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Source
from qtuning.tasks.sources.folders import open_path
from qtuning.tasks.sources.objects import open_object

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<config>[\w.-]+))?(@(?P<revision>[\w./-]+))?")
_HUB_SCHEME = "hf://datasets/"


@contextmanager
def open_source(source: Any, options: ReadOptions) -> Iterator[Source]:
    """Opens a source of rows. Downloads and unpacked copies are deleted when the block ends."""
    with ExitStack() as cleanup:
        if not isinstance(source, str | os.PathLike):
            yield open_object(source)
            return
        name = os.fspath(source)
        try:
            opened = _open_named(name, options, cleanup)
        except OSError as error:
            raise DataError(f"{error.filename or name} cannot be read: {error.strerror or error}.") from error
        yield opened


def _open_named(name: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    if name.startswith("s3://"):
        from qtuning.tasks.sources.s3 import open_s3

        return open_s3(name, options, cleanup)
    if name == "-":
        return _open_stream("standard input", cast(BufferedIOBase, sys.stdin.buffer), options, cleanup)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on Excel's "~$book.xlsx")
    if name and (path.is_file() or path.is_dir()):
        return open_path(name, path, options, cleanup)
    if name and path.exists():
        with path.open("rb") as pipe:
            return _open_stream(name, pipe, options, cleanup)

    # A mistyped path must not become a request to the Hub, so a bare owner/name is not enough.
    hub = _HUB_ID.fullmatch(name.removeprefix(_HUB_SCHEME))
    if hub and (hub["revision"] or name.startswith(_HUB_SCHEME)):
        from qtuning.tasks.sources.hub import open_hub

        return open_hub(hub["repo"], hub["config"], hub["revision"], options, cleanup)
    if "://" in name:
        raise DataError(
            f"This {name.partition('://')[0]}:// URL cannot be read. Download the file first, "
            "or give s3://BUCKET/KEY or a Hub dataset as OWNER/NAME@REVISION."
        )
    hint = f" For a Hub dataset, add a revision: {name}@main." if hub and not path.suffix else ""
    raise DataError(f"{name}: there is no such file or folder. Check the path.{hint}")


def _open_stream(name: str, stream: BufferedIOBase, options: ReadOptions, cleanup: ExitStack) -> Source:
    return replace(open_path(name, spool(name, stream, cleanup), options, cleanup), origin=name)
