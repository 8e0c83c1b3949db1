"""How many tokens fit a model, and a batch."""

from collections.abc import Sequence
from typing import Any

from qtuning.models.families import ARCHITECTURES, FAMILIES
from qtuning.models.pins import read_config
from qtuning.records import ModelPin
from qtuning.settings.method import MethodSettings

BATCH_TOKENS, BATCH_ROWS = 2048, 64
SMALLEST_ROOM = 32
"""The positions that a full queue must leave for an input and a target together."""


def token_limit(pin: ModelPin, settings: MethodSettings) -> int:
    """The most tokens that one input keeps: the setting, or the model's positions if those are fewer."""
    config = read_config(pin)
    positions = config.get("max_position_embeddings", settings.train.max_tokens)
    return min(settings.train.max_tokens, positions - first_position(config))


def first_position(config: dict[str, Any]) -> int:
    """RoBERTa counts positions from just after its padding id. So does MPNet, for which that is always 1."""
    if config["model_type"] == "mpnet":
        return 2
    return config.get("pad_token_id", 1) + 1 if config["model_type"].endswith("roberta") else 0


def shared_positions(config: dict[str, Any]) -> int | None:
    """How many positions a decoder-only model has for prompt, input and target. T5's are relative, and have no end."""
    if not FAMILIES[ARCHITECTURES[config["model_type"]]].one_sequence:
        return None
    positions = config.get("n_positions") or config["max_position_embeddings"]
    # Within one window, sliding-window attention is the same as full attention.
    window = config.get("use_sliding_window") and config.get("sliding_window")
    return min(positions, window or positions)


def full_prompt_rows(settings: MethodSettings) -> int:
    prompts = settings.queue.size if settings.queue.use == "attend" else 1
    return settings.prefix.length + prompts * settings.prompt.length


def length_sorted_batches(
    lengths: Sequence[int], tokens: int = BATCH_TOKENS, copies: Sequence[int] | None = None
) -> list[list[int]]:
    """Row numbers. Padded to its longest row, a batch has at most `tokens` places, or is a single row.

    A row counts as often as `copies` says.
    """
    batches: list[list[int]] = []
    size = 0
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        more = copies[row] if copies else 1
        if not batches or size + more > BATCH_ROWS or (size + more) * lengths[row] > tokens:
            batches.append([])
            size = 0
        batches[-1].append(row)
        size += more
    return batches
