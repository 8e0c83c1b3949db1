"""Answers from an export."""

import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from qtuning.errors import InputError, ModelError, NewerFormatError, NotFoundError
from qtuning.records import Answer, ModelPin, Record
from qtuning.settings import Machine
from qtuning.settings.keys import StoredSettings, changed
from qtuning.store.encoding import sha256

_UNKNOWN = ("extra_forbidden", "literal_error")
FORMAT = 2
MANIFEST = "qtuning.json"
SNAPSHOT = "snapshot.safetensors"


class Manifest(Record):
    """docs/serving.md describes it. A released field never changes its meaning."""

    format: int = FORMAT
    task: str
    revision: int
    revision_hash: str
    model: ModelPin
    settings: StoredSettings
    snapshot: str
    """The SHA-256 of the snapshot's file. The stream's log vouches for the same one."""


class Export:
    """A task that `export` wrote to `folder`. It needs its pinned model, and neither the store nor a workspace.

    Where the stream's model was a folder, `model` says where that folder is now.
    """

    def __init__(
        self, folder: str | PathLike[str], *, model: str | PathLike[str] | None = None, device: str = "auto"
    ) -> None:
        manifest, snapshot = _read(Path(folder).expanduser())
        pin, machine = manifest.model, changed(Machine(), {"device": device})
        if model is not None:
            if not pin.local:
                raise ModelError(f"This export is pinned to {pin.id} on the Hub, not to a folder. Leave `model` out.")
            pin = pin.model_copy(update={"id": str(Path(model).expanduser().resolve())})

        from qtuning.inference.engine import answering_engine

        self._answerer = answering_engine(pin, manifest.settings, machine).load(manifest.snapshot, lambda: snapshot)
        self.task = manifest.task
        self.labels = self._answerer.labels

    def predict(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> list[Answer]:
        """As `Stream.predict` answers."""
        return self._answerer.answer(texts, pairs)


def _read(folder: Path) -> tuple[Manifest, bytes]:
    for name in (MANIFEST, SNAPSHOT):
        if not (folder / name).is_file():
            raise NotFoundError(f"{folder} has no {name}. Name a folder that `qtuning export` wrote.")
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise NewerFormatError(f"{folder} is an export of the newer format {fields['format']}. Upgrade qtuning.")
        manifest = Manifest.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        if isinstance(error, ValidationError) and error.errors()[0]["type"] in _UNKNOWN:
            raise NewerFormatError(f"{folder} has a value that this release does not know. Upgrade qtuning.") from error
        raise InputError(f"{folder / MANIFEST} is damaged. Export again.") from error
    snapshot = (folder / SNAPSHOT).read_bytes()
    if sha256(snapshot) != manifest.snapshot:
        raise InputError(f"{folder / SNAPSHOT} is not the file that was exported. Copy or export it again.")
    return manifest, snapshot
