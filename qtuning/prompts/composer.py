"""The parameters that one task trains, and how they make the prompt that the model reads."""

import torch
from torch import Tensor, nn

from qtuning.prompts.prompt import Parts, Prompt
from qtuning.records import Influence

MLP_WIDTH = 128


class Composer(nn.Module):
    """Makes [S, (u v^T) * [Q, P]] from the shared prefix S, the frozen queue Q and the new prompt P = E + MLP(E).

    S and E are held in units of `scale`, so that a learning rate means the same on every backbone.
    """

    def __init__(
        self,
        prefix: Tensor,
        queue: Tensor,
        tokens: Tensor,
        *,
        scale: float,
        mlp: bool,
        aggregation: bool,
        attention_bias: Tensor | None = None,
        depth_layers: int = 0,
        ahead: Tensor | None = None,
        hidden: Tensor | None = None,
        offset: float = 0.0,
    ) -> None:
        """`prefix`, `queue` and `tokens` are S, Q and E, each [tokens, width].

        `attention_bias` is [layers, heads, prompts], with the prefix first and P last. `hidden` [layers] is the
        fixed bias of the layers that the prompt is hidden from, and 0 for the others. In those, `offset` is added to
        the trained bias for this task alone.
        """
        super().__init__()
        length, width = tokens.shape
        self.scale, self.offset = scale, offset
        self.queue = nn.Buffer(queue)
        self.prefix = nn.Parameter(prefix / scale)
        self.embedding = nn.Parameter(tokens / scale)
        self.mlp = _mlp(width) if mlp else None
        self.u = nn.Parameter(torch.ones(len(queue) + length)) if aggregation else None
        self.v = nn.Parameter(torch.ones(width)) if aggregation else None
        self.attention_bias = None if attention_bias is None else nn.Parameter(attention_bias)
        self.depth = nn.Parameter(torch.zeros(depth_layers, length, width)) if depth_layers else None
        self.ahead = None if ahead is None else nn.Parameter(ahead)
        self.hidden = None if hidden is None else nn.Buffer(hidden[:, None, None])

    def forward(self) -> Prompt:
        queue = self.grown_queue()
        if self.u is not None and self.v is not None:
            queue = torch.outer(self.u, self.v) * queue
        tokens = torch.cat([self.prefix * self.scale, queue])
        length = len(self.embedding)
        bias = depth = None
        if self.attention_bias is not None:
            on_prefix = self.attention_bias[..., :1].expand(-1, -1, len(self.prefix))
            on_queue = self.attention_bias[..., 1:, None].expand(-1, -1, -1, length).flatten(2)
            bias = torch.cat([on_prefix, on_queue], dim=2)
            bias = bias if self.hidden is None else torch.where(self.hidden == 0, bias + self.offset, self.hidden)
        if self.depth is not None:
            depth = nn.functional.pad(self.depth, (0, 0, len(tokens) - length, 0))
        return Prompt(tokens, bias, depth, self.ahead)

    @torch.no_grad()
    def frozen(self) -> Prompt:
        """The prompt as it is now, in tensors that later updates do not change."""
        return self().to(self.prefix.device)

    def own_parts(self) -> Parts:
        """The new prompt on the CPU, as `start_from` takes it. The attention bias has no mask and no offset."""
        parts = self.frozen().to("cpu").own_parts(len(self.embedding))
        if self.attention_bias is not None:
            parts["gates"] = self.attention_bias.detach()[..., -1].to("cpu", copy=True)
        return parts

    def grown_queue(self) -> Tensor:
        """The unweighted queue with the new prompt at its end."""
        new = self.embedding if self.mlp is None else self.embedding + self.mlp(self.embedding)
        return torch.cat([self.queue, new * self.scale])

    def prefix_alone(self) -> Prompt:
        """The shared prefix as a prompt of its own, for memory retention. Only its tokens get a gradient."""
        own = self.attention_bias
        bias = None if own is None else own.detach()[..., :1].expand(-1, -1, len(self.prefix))
        return Prompt(self.prefix * self.scale, bias, ahead=None if self.ahead is None else self.ahead.detach())

    @torch.no_grad()
    def start_from(self, parts: Parts) -> None:
        """Sets the new prompt to `parts`. The MLP must be untrained, so that it adds nothing."""
        self.embedding.copy_(parts["rows"] / self.scale)
        if self.attention_bias is not None:
            self.attention_bias[..., -1].copy_(parts["gates"])
        if self.depth is not None:
            self.depth.copy_(parts["depth"])
        if self.ahead is not None:
            self.ahead.copy_(parts["ahead"])

    def parameter_groups(self) -> dict[str, list[Tensor]]:
        """The parameters, by the name of their learning rate."""
        names = {"embedding": "prompt", "u": "aggregation", "v": "aggregation", "ahead": "attention_bias"}
        groups: dict[str, list[Tensor]] = {}
        for name, parameter in self.named_parameters():
            if parameter.numel():
                groups.setdefault(names.get(name, name.partition(".")[0]), []).append(parameter)
        return groups

    @torch.no_grad()
    def influences(self, sources: tuple[str, ...]) -> tuple[Influence, ...]:
        """The mean aggregation weight and attention bias of each prompt in the grown queue, which `sources` names."""
        weights, bias = torch.ones(len(sources)), self.attention_bias
        if self.u is not None and self.v is not None:
            weights = self.u.view(len(sources), -1).mean(dim=1) * self.v.mean()
        layers = slice(None) if self.hidden is None else self.hidden.flatten() == 0
        biases = [None] * len(sources) if bias is None else (bias + self.offset)[layers, :, 1:].mean((0, 1)).tolist()
        return tuple(
            Influence(source=source, weight=weight, gate=gate)
            for source, weight, gate in zip(sources, weights.tolist(), biases, strict=True)
        )


def _mlp(width: int) -> nn.Sequential:
    """Two hidden layers. The output starts at zero, so the prompt starts as its token embeddings."""
    output = nn.Linear(MLP_WIDTH, width, bias=False)
    nn.init.zeros_(output.weight)
    return nn.Sequential(nn.Linear(width, MLP_WIDTH), nn.ReLU(), nn.Linear(MLP_WIDTH, MLP_WIDTH), nn.ReLU(), output)
