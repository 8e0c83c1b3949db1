"""All that answers one task, whatever later happens to the queue."""

from dataclasses import dataclass
from typing import Any, Self, get_args

from torch import Tensor

from qtuning.errors import NewerFormatError
from qtuning.learning.prompt import Prompt
from qtuning.learning.tensor_file import pack, unpack
from qtuning.records import TaskKind

_VALUES = ("kind", "paired", "commit", "attention", "readout")


@dataclass(frozen=True, eq=False)
class Snapshot:
    kind: TaskKind
    paired: bool
    """Whether each row is a pair of texts."""
    commit: str
    """Of the backbone that it was trained on."""
    attention: str
    prompt: Prompt
    readout: dict[str, Any]
    """The readout's own values: labels, length limits and the like."""
    readout_tensors: dict[str, Tensor]

    def to_bytes(self) -> bytes:
        readout = {f"readout.{name}": tensor for name, tensor in self.readout_tensors.items()}
        return pack(self.prompt.tensors("prompt") | readout, {name: getattr(self, name) for name in _VALUES})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors, values = unpack(data)
        if values.keys() != set(_VALUES) or values["kind"] not in get_args(TaskKind):
            raise NewerFormatError("This snapshot is of a sort that this release does not know. Upgrade qtuning.")
        readout = {name.removeprefix("readout."): t for name, t in tensors.items() if name.startswith("readout.")}
        return cls(prompt=Prompt.from_tensors("prompt", tensors), readout_tensors=readout, **values)
