"""What one task leaves for the next. It holds no row of user data."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from qtuning.learning.prompt import Prompt
from qtuning.learning.starts import Starts
from qtuning.learning.tensor_file import pack, unpack


@dataclass(frozen=True, eq=False)
class Memory:
    queue: Tensor
    """[prompts * length, width]: the unweighted prompts, oldest first."""
    prefix: Tensor
    """[rows, width]: the shared prefix."""
    sources: tuple[str, ...] = ()
    """For each prompt of the queue, the task that trained it, or a name for rows that De-Q made."""
    evictions: int = 0
    previous: Prompt | None = None
    """The last task's composed prompt, which De-Q leaves alone: retention compares the prefix with it."""
    starts: Starts | None = None

    def to_bytes(self) -> bytes:
        previous = {} if self.previous is None else self.previous.tensors("previous")
        tensors = {"queue": self.queue, "prefix": self.prefix, **previous}
        values = {"sources": self.sources, "evictions": self.evictions}
        if self.starts:
            tensors |= self.starts.tensors()
            values["starts"] = [start.source for start in self.starts.known]
        return pack(tensors, values)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors, values = unpack(data)
        previous = Prompt.from_tensors("previous", tensors) if "previous.rows" in tensors else None
        starts = Starts.from_tensors(tensors, values["starts"]) if "starts" in values else None
        return cls(tensors["queue"], tensors["prefix"], tuple(values["sources"]), values["evictions"], previous, starts)
