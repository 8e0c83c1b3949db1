"""ModernBERT: rotary positions, a window in most layers, and states that are not normalised between layers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from qtuning.models.attention.hooks import Plan
from qtuning.models.attention.packed import Distances
from qtuning.models.encoder import Encoder


class ModernBert(Encoder):
    def stack(self) -> Sequence[nn.Module]:
        return self.model.layers

    def distances(self, longest: int) -> Distances:
        config, places = self.model.config, torch.arange(longest, device=self.device)
        if longest <= config.sliding_window + 1:
            return super().distances(longest)
        window = torch.where((places - places[:, None]).abs() <= config.sliding_window, 0.0, -torch.inf)[None]
        return [window if kind == "sliding_attention" else None for kind in config.layer_types]

    def layer_outputs(self, plan: Plan, embedded: Tensor, positions: Tensor, types: Tensor) -> Sequence[Tensor]:
        """Each goes through the final norm. Without it, a few huge tokens would be all of a layer's mean."""
        model, outputs = self.model, []
        states = model.embeddings(inputs_embeds=embedded)
        turns = {kind: model.rotary_emb(states, positions, kind) for kind in set(model.config.layer_types)}
        for layer, kind in zip(model.layers, model.config.layer_types, strict=True):
            states = layer(states, position_embeddings=turns[kind], plan=plan)
            outputs.append(model.final_norm(states))
        return outputs
