"""The arithmetic of De-Q, which cuts a full queue so that one more prompt fits."""

import random

import torch
from torch import Tensor


def kept_prompts(count: int, keep: int, method: str, draw: random.Random) -> list[int]:
    """The indices of the prompts that `fifo` or `random` eviction keeps."""
    return list(range(count - keep, count)) if method == "fifo" else sorted(draw.sample(range(count), keep))


def principal_tokens(tokens: Tensor, keep: int, *, rescale: bool) -> tuple[Tensor, float]:
    """PCA on prompt tokens [n, width]: the first `keep` rows of diag(s) V^T, where U diag(s) V^T is the centred input.

    Also returns the share of the variance that they explain. With `rescale`, each is brought to the centred tokens'
    mean length and the mean is added back. Otherwise the first ones grow with every eviction.
    """
    mean = tokens.double().mean(dim=0)
    centred = tokens.double() - mean
    _, values, directions = torch.linalg.svd(centred, full_matrices=False)
    # An SVD's signs are arbitrary, and so are its directions past the rank. Neither may reach the queue.
    directions = directions * directions.gather(1, directions.abs().argmax(dim=1, keepdim=True)).sign()
    rank = min(keep, int((values > 1e-5 * values[0]).sum()))
    kept = centred.new_zeros(keep, tokens.shape[1])
    kept[:rank] = directions[:rank] * (centred.norm(dim=1).mean() if rescale else values[:rank, None])
    return (kept + mean if rescale else kept).float(), share_of(values[:keep].square(), values.square())


def principal_points(points: Tensor, keep: int) -> tuple[list[int], Tensor, float]:
    """PCA on whole prompts [n, size]: projects them on `keep - 1` components, a space which `keep` of them span.

    Returns the indices of those, the projected points, and the share of the variance that is explained. For each lost
    component, the point with the largest loading on it is dropped, or the older one in a tie.
    """
    mean = points.mean(dim=0)
    centred = points - mean
    gram = (centred @ centred.T).double()
    # After centring, the all-ones vector has eigenvalue 0. The shift keeps it apart from any other with that value.
    values, components = torch.linalg.eigh(gram - gram.trace() - 1)
    values, components = values[1:].clamp(min=0).flip(0), components[:, 1:].flip(1)
    rank = max(keep - 1, 0)
    kept, lost = list(range(len(points))), components[:, rank:]
    while keep and len(kept) > keep:
        gone = int(lost.norm(dim=1).round(decimals=4).argmax())
        kept.remove(gone)
        lost = lost - torch.outer(lost @ lost[gone], lost[gone]) / lost[gone].square().sum()
    projection = (components[:, :rank] @ components[:, :rank].T).float()
    return kept if keep else [], mean + projection @ centred, share_of(values[:rank], values)


def share_of(part: Tensor, whole: Tensor) -> float:
    """The sum of `part` over that of `whole`, or 1 if there is nothing."""
    return min(1.0, float(part.sum() / whole.sum())) if whole.sum() > 0 else 1.0
