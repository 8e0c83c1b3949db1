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

    def first_states(self, embedded: Tensor, positions: Tensor, types: Tensor) -> Tensor:
        return self.model.embeddings(inputs_embeds=embedded)

    def run_layers(self, plan: Plan, layers: range, states: Tensor, positions: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Each output goes through the final norm. Without it, a few huge tokens would be all of a layer's mean."""
        model, kinds, outputs = self.model, self.model.config.layer_types, []
        turns = {kind: model.rotary_emb(states, positions, kind) for kind in set(kinds)}
        for layer in layers:
            states = model.layers[layer](states, position_embeddings=turns[kinds[layer]], plan=plan)
            outputs.append(model.final_norm(states))
        return states, outputs
