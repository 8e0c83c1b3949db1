"""De-Q: cuts a full queue so that one more prompt fits."""

import random
from dataclasses import replace

import torch
from torch import Tensor

from qtuning.learning.memory import Memory
from qtuning.records import Eviction


def evict(memory: Memory, *, size: int, method: str, rescale: bool, seed: int) -> tuple[Memory, Eviction | None]:
    """Leaves at most `size - 1` prompts in the queue, and as many warm starts, unless `method` is none."""
    count, keep = len(memory.sources), size - 1
    if method == "none" or count <= keep:
        return memory, None
    length = len(memory.queue) // count
    dropped: tuple[str, ...] = ()
    if method == "pca":
        queue, variance = principal_rows(memory.queue, keep * length, rescale=rescale)
        sources = tuple(f"(merged {number + 1})" for number in range(keep))
    else:
        kept = kept_prompts(count, keep, method, random.Random(f"{seed}/{memory.evictions}"))
        prompts = memory.queue.unflatten(0, (count, length))
        spread = (prompts - memory.queue.mean(dim=0)).square().sum(dim=(1, 2))
        queue, variance = prompts[kept].flatten(0, 1), share_of(spread[kept], spread)
        sources = tuple(memory.sources[index] for index in kept)
        dropped = tuple(source for index, source in enumerate(memory.sources) if index not in kept)
    eviction = Eviction(
        method=method, rows_before=len(memory.queue), rows_after=len(queue), variance_kept=variance, dropped=dropped
    )
    starts = memory.starts and memory.starts.cut(keep)
    return replace(memory, queue=queue, sources=sources, evictions=memory.evictions + 1, starts=starts), eviction


def kept_prompts(count: int, keep: int, method: str, draw: random.Random) -> list[int]:
    return list(range(count - keep, count)) if method == "fifo" else sorted(draw.sample(range(count), keep))


def principal_rows(rows: Tensor, keep: int, *, rescale: bool) -> tuple[Tensor, float]:
    """The first `keep` rows of diag(s) V^T, where U diag(s) V^T is the centred [n, width] `rows`.

    Also returns the share of the variance that they hold. With `rescale`, each is brought to the centred rows'
    mean length and the mean is added back. Otherwise the first rows grow with every eviction.
    """
    mean = rows.double().mean(dim=0)
    centred = rows.double() - mean
    _, values, directions = torch.linalg.svd(centred, full_matrices=False)
    # An SVD's signs are arbitrary, and so are its directions past the rank. Neither may reach the queue.
    directions = directions * directions.gather(1, directions.abs().argmax(dim=1, keepdim=True)).sign()
    rank = min(keep, int((values > 1e-5 * values[0]).sum()))
    kept = centred.new_zeros(keep, rows.shape[1])
    kept[:rank] = directions[:rank] * (centred.norm(dim=1).mean() if rescale else values[:rank, None])
    return (kept + mean if rescale else kept).float(), share_of(values[:keep].square(), values.square())


def share_of(part: Tensor, whole: Tensor) -> float:
    return min(1.0, float(part.sum() / whole.sum())) if whole.sum() > 0 else 1.0
