"""The file that makes a folder a workspace: where its store is, and this machine's settings."""

import tomllib
from pathlib import Path

import tomli_w

from qtuning.atomic import write_whole
from qtuning.errors import InputError, NewerFormatError, NotFoundError
from qtuning.settings import Machine
from qtuning.settings.keys import changed

CONFIG = "qtuning.toml"
FORMAT = 1


def find_root(folder: Path) -> Path:
    """The workspace at `folder`, or the nearest one above it."""
    folder = folder.expanduser().resolve()
    root = next((path for path in (folder, *folder.parents) if (path / CONFIG).is_file()), None)
    if root is None or not folder.is_dir():
        raise NotFoundError(f"{folder} is not a workspace. Make one with `qtuning init`, or name one with -C.")
    return root


def read_workspace_config(root: Path) -> tuple[str, Machine]:
    try:
        config = tomllib.loads((root / CONFIG).read_text("utf-8-sig"))
        location, version = str(config.pop("store")), int(config.pop("format", FORMAT))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f'{root / CONFIG} needs to be TOML with a line store = "URL" ({error}).') from error
    if version > FORMAT:
        raise NewerFormatError(f"{root / CONFIG} has the newer format {version}. Upgrade qtuning.")
    return location, changed(Machine(), config)


def write_workspace_config(root: Path, location: str, machine: Machine) -> None:
    write_whole(root / CONFIG, tomli_w.dumps({"format": FORMAT, "store": location, **machine.model_dump()}).encode())
