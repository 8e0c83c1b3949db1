"""What is compared: each variant's name, its row in a table, and the settings that make it under recipe 1."""

from typing import Any, NamedTuple

from qtuning.settings import Settings


class Variant(NamedTuple):
    title: str
    settings: dict[str, Any]
    learner: str = "queue"


_COLD = {"prompt": {"warm_start": False}}
_NO_QUEUE = {**_COLD, "queue": {"size": 1, "aggregation": False}, "retention": {"weight": 0}}
_ALONE = {**_NO_QUEUE, "prefix": {"length": 0}}
_PROGRESSIVE = {**_COLD, "queue": {"eviction": "none", "aggregation": False}, "prefix": {"length": 0}}

VARIANTS = {
    "default": Variant("**qtuning, recipe 1**", {}),
    "paper": Variant("qtuning, `method=paper`", {"method": "paper"}),
    # The paper's baselines, with our additions unless they say otherwise.
    "per-task": Variant("A prompt per task", _ALONE),
    "shared-prefix": Variant("Shared prefix and a task prompt", _NO_QUEUE),
    "progressive": Variant("Progressive Prompts", _PROGRESSIVE),
    "progressive-20": Variant(
        "Progressive Prompts, 20 rows, no additions", {**_PROGRESSIVE, "method": "paper", "prompt": {"length": 20}}
    ),
    "one-prompt": Variant("One prompt through all tasks", _ALONE, "one-prompt"),
    "multi-task": Variant("One prompt, multi-task", _ALONE, "multi-task"),
    # Ablations.
    "no-gates": Variant("`prompt.gates=false`", {"prompt": {"gates": False}}),
    "no-depth": Variant("`prompt.depth=false`", {"prompt": {"depth": False}}),
    "last-layer": Variant("`readout.all_layers=false`", {"readout": {"all_layers": False}}),
    "no-label-words": Variant("`readout.label_words=false`", {"readout": {"label_words": False}}),
    "no-leave-one-out": Variant("`readout.leave_one_out=false`", {"readout": {"leave_one_out": False}}),
    "no-warm-start": Variant("`prompt.warm_start=false`", _COLD),
    "no-mlp": Variant("`prompt.mlp=false`", {"prompt": {"mlp": False}}),
    "no-aggregation": Variant("`queue.aggregation=false`", {"queue": {"aggregation": False}}),
    "no-prefix": Variant("`prefix.length=0`", {"prefix": {"length": 0}}),
    "no-retention": Variant("`retention.weight=0`", {"retention": {"weight": 0}}),
    "no-rescale": Variant("`queue.rescale=false`", {"queue": {"rescale": False}}),
    "fifo": Variant("`queue.eviction=fifo`", {"queue": {"eviction": "fifo"}}),
    "random": Variant("`queue.eviction=random`", {"queue": {"eviction": "random"}}),
    "queue-5": Variant("`queue.size=5`", {"queue": {"size": 5}}),
    "length-5": Variant("`prompt.length=5`", {"prompt": {"length": 5}}),
    "length-20": Variant("`prompt.length=20`", {"prompt": {"length": 20}}),
    "joint": Variant("`attention=joint`, so no depth", {"attention": "joint"}),
    "no-steps": Variant("`train.steps=0`", {**_ALONE, "train": {"steps": 0}}),
    # Peers.
    "frozen": Variant("Frozen embeddings", {}, "peer"),
    "peft-prompt": Variant("PEFT prompt tuning", {}, "peer"),
    "lora": Variant("PEFT LoRA, rank 8", {}, "peer"),
    "setfit": Variant("SetFit", {}, "peer"),
}


def parse_variant(name: str, seed: int) -> tuple[str, Settings, float | None]:
    """`NAME`, or `NAME@RATE` to try a learning rate. Returns the name, its settings and that rate."""
    name, _, rate = name.partition("@")
    values = VARIANTS[name].settings
    if rate:
        values = {**values, "train": {**values.get("train", {}), "rate": float(rate)}}
    return name, Settings(seed=seed, recipe=1, **values), float(rate) if rate else None
