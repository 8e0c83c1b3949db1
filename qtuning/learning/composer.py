"""The trained parts of one task, and how they make its prompt."""

from typing import Any

import torch
from torch import Tensor, nn

from qtuning.learning.memory import Memory
from qtuning.learning.prompt import Parts, Prompt
from qtuning.records import Influence
from qtuning.settings.recipes import Rates


class Composer(nn.Module):
    """Makes [S, (u v^T) * [Q, P]] from the prefix S, the frozen queue Q and the new prompt P = E + MLP(E).

    S and E are held in units of `scale`, so that a rate means the same on every backbone.
    """

    def __init__(
        self,
        memory: Memory,
        start: Tensor,
        *,
        scale: float,
        mlp_width: int,
        aggregation: bool,
        gates: Tensor | None = None,
        depth_layers: int = 0,
        ahead: Tensor | None = None,
    ) -> None:
        """`start` is [length, width]. `gates` is [layers, heads, prompts], the prefix first and P last."""
        super().__init__()
        length, width = start.shape
        self.scale = scale
        self.queue = nn.Buffer(memory.queue)
        self.prefix = nn.Parameter(memory.prefix / scale)
        self.embedding = nn.Parameter(start / scale)
        self.mlp = _mlp(width, mlp_width) if mlp_width else None
        self.u = nn.Parameter(torch.ones(len(memory.queue) + length)) if aggregation else None
        self.v = nn.Parameter(torch.ones(width)) if aggregation else None
        self.gates = None if gates is None else nn.Parameter(gates)
        self.depth = nn.Parameter(torch.zeros(depth_layers, length, width)) if depth_layers else None
        self.ahead = None if ahead is None else nn.Parameter(ahead)

    def forward(self) -> Prompt:
        queue = self.grown_queue()
        if self.u is not None and self.v is not None:
            queue = torch.outer(self.u, self.v) * queue
        rows = torch.cat([self.prefix * self.scale, queue])
        length = len(self.embedding)
        gates = depth = None
        if self.gates is not None:
            prefix_gates = self.gates[..., :1].expand(-1, -1, len(self.prefix))
            gates = torch.cat([prefix_gates, self.gates[..., 1:, None].expand(-1, -1, -1, length).flatten(2)], dim=2)
        if self.depth is not None:
            depth = nn.functional.pad(self.depth, (0, 0, len(rows) - length, 0))
        return Prompt(rows, gates, depth, self.ahead)

    def grown_queue(self) -> Tensor:
        """The unweighted queue with the new prompt at its end."""
        new = self.embedding if self.mlp is None else self.embedding + self.mlp(self.embedding)
        return torch.cat([self.queue, new * self.scale])

    def prefix_alone(self) -> Prompt:
        gates = None if self.gates is None else self.gates.detach()[..., :1].expand(-1, -1, len(self.prefix))
        return Prompt(self.prefix * self.scale, gates, ahead=None if self.ahead is None else self.ahead.detach())

    @torch.no_grad()
    def own_parts(self) -> Parts:
        """A copy, on the CPU, of what belongs to the new prompt alone."""
        gates = None if self.gates is None else self.gates[..., -1]
        rows = self.grown_queue()[len(self.queue) :]
        parts = {"rows": rows, "gates": gates, "depth": self.depth, "ahead": self.ahead}
        return {name: part.to("cpu", copy=True) for name, part in parts.items() if part is not None}

    @torch.no_grad()
    def start_from(self, parts: Parts) -> None:
        self.embedding.copy_(parts["rows"] / self.scale)
        if self.gates is not None:
            self.gates[..., -1].copy_(parts["gates"])
        if self.depth is not None:
            self.depth.copy_(parts["depth"])
        if self.ahead is not None:
            self.ahead.copy_(parts["ahead"])

    def kinds(self) -> dict[str, list[Tensor]]:
        """The parameters by the name of their rate."""
        rates = {"embedding": "prompt", "u": "aggregation", "v": "aggregation", "ahead": "gates"}
        kinds: dict[str, list[Tensor]] = {}
        for name, parameter in self.named_parameters():
            if parameter.numel():
                kinds.setdefault(rates.get(name, name.partition(".")[0]), []).append(parameter)
        return kinds

    def groups(self, rates: Rates) -> list[dict[str, Any]]:
        """The optimiser's parameter groups."""
        return [{"params": parameters, "lr": getattr(rates, kind)} for kind, parameters in self.kinds().items()]

    @torch.no_grad()
    def remember(self, memory: Memory, name: str) -> Memory:
        """What the next task starts from. Of the MLP, only its output is kept."""
        sources = (*memory.sources, name)
        return Memory(self.grown_queue(), self.prefix * self.scale, sources, memory.evictions, self(), memory.starts)

    @torch.no_grad()
    def influences(self, sources: tuple[str, ...]) -> tuple[Influence, ...]:
        weights = torch.ones(len(sources))
        if self.u is not None and self.v is not None:
            weights = self.u.view(len(sources), -1).mean(dim=1) * self.v.mean()
        gates = [None] * len(sources) if self.gates is None else self.gates[..., 1:].mean(dim=(0, 1)).tolist()
        return tuple(
            Influence(source=source, weight=weight, gate=gate)
            for source, weight, gate in zip(sources, weights.tolist(), gates, strict=True)
        )


def _mlp(width: int, hidden: int) -> nn.Sequential:
    """Two hidden layers. The output starts at zero, so the prompt starts as its token embeddings."""
    output = nn.Linear(hidden, width, bias=False)
    nn.init.zeros_(output.weight)
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), output)
