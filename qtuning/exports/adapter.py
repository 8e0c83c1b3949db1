"""A snapshot as a PEFT adapter, written without PEFT.

PEFT puts rows in front of the input embeddings (prompt tuning) or keys and values into the cache (prefix tuning),
and then runs the stock model with its stock mask and positions. It has no way to do more.
"""

import json
from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch

from qtuning.models.backbone import Backbone
from qtuning.models.families import FAMILIES
from qtuning.prompts.snapshot import Snapshot
from qtuning.records import ModelPin


def obstacle(pin: ModelPin, snapshot: Snapshot) -> str | None:
    """Why PEFT cannot compute this snapshot's function, if it cannot."""
    if (peft := FAMILIES[pin.family].peft) is None:
        return (
            "On an encoder, the text keeps the positions that it has with no prompt, and the head reads the mean of "
            "its states. PEFT moves the text behind the prompt, and has no such head."
        )
    stock, causes = peft[1], []
    if snapshot.attention != stock:
        causes.append(f"it runs the model's own attention mask, which is not attention={snapshot.attention}")
    if snapshot.prompt.attention_bias is not None:
        causes.append("it has no attention bias for a prompt")
    if not causes:
        return None
    cure = f"--set attention={stock} --set prompt.gates=false"
    return f"PEFT would answer otherwise: {', and '.join(causes)}. A stream started with {cure} exports adapters."


def adapter_files(pin: ModelPin, snapshot: Snapshot, backbone: Callable[[], Backbone]) -> dict[str, bytes]:
    """The PEFT files of a snapshot with no `obstacle`. Depth offsets act inside the layers and need prefix tuning."""
    rows, (task_type, _) = snapshot.prompt.tokens, FAMILIES[pin.family].peft or ("", "")
    config: dict[str, Any] = {
        "peft_type": "PROMPT_TUNING",
        "task_type": task_type,
        "base_model_name_or_path": pin.id,
        "revision": None if pin.local else pin.commit,
        "inference_mode": True,
        "num_virtual_tokens": len(rows),
        "num_transformer_submodules": 1,
        "token_dim": rows.shape[1],
    }
    if snapshot.prompt.depth is not None:
        model = backbone()
        block = model.prepare(snapshot.prompt.to(model.device)).own
        cache = torch.cat([tensor for pair in zip(block.keys, block.values, strict=True) for tensor in pair])
        _, heads, _, head_width = cache.shape
        rows = cache.permute(2, 0, 1, 3).flatten(1)  # Each row is [layer, key or value, head, head width].
        shape = {"num_layers": model.layers, "num_attention_heads": heads, "token_dim": heads * head_width}
        config |= {"peft_type": "PREFIX_TUNING", **shape}
    weights = {"prompt_embeddings": rows.float().cpu().contiguous()}
    return {
        "adapter_config.json": json.dumps(config, indent=2).encode() + b"\n",
        "adapter_model.safetensors": safetensors.torch.save(weights, {"format": "pt"}),
    }
