"""The JSON metadata of a file of tensors. Reading it needs no torch."""

import json
from dataclasses import dataclass, fields
from typing import Any, get_args

from qtuning.errors import NewerFormatError
from qtuning.records import TaskKind

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Header:
    """A snapshot's metadata."""

    kind: TaskKind
    paired: bool
    """Whether each row is a pair of texts."""
    commit: str
    """The commit of the backbone that it was trained on."""
    attention: str
    readout: dict[str, Any]
    """The readout's own values: labels, length limits and the like."""

    @staticmethod
    def read(snapshot: bytes) -> "Header":
        values = stored_values(snapshot)
        if values.keys() != set(NAMES) or values["kind"] not in get_args(TaskKind):
            raise NewerFormatError("This snapshot is of a sort that this release does not know. Upgrade qtuning.")
        return Header(**values)


NAMES = [field.name for field in fields(Header)]


def stored_values(data: bytes) -> dict[str, Any]:
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    values = json.loads(header["__metadata__"]["qtuning"])
    if (found := values.pop("format")) > FORMAT:
        raise NewerFormatError(f"These prompts have format {found}, and this release reads {FORMAT}. Upgrade qtuning.")
    return values
