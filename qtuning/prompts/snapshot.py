"""All that answers one task, whatever later happens to the queue."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from qtuning.prompts.header import NAMES, Header
from qtuning.prompts.prompt import Prompt
from qtuning.prompts.tensor_file import pack, unpack


@dataclass(frozen=True, eq=False)
class Snapshot(Header):
    prompt: Prompt
    readout_tensors: dict[str, Tensor]

    def to_bytes(self) -> bytes:
        readout = {f"readout.{name}": tensor for name, tensor in self.readout_tensors.items()}
        return pack(self.prompt.tensors("prompt") | readout, {name: getattr(self, name) for name in NAMES})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        values, (tensors, _) = vars(Header.read(data)), unpack(data)
        readout = {name.removeprefix("readout."): t for name, t in tensors.items() if name.startswith("readout.")}
        return cls(prompt=Prompt.from_tensors("prompt", tensors), readout_tensors=readout, **values)
