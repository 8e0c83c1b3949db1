"""From scores on rows that a head has not seen to probabilities that mean what they say."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def fit_sharpness(scores: Tensor, truth: Tensor) -> float:
    """The factor on `scores` [rows, labels] with which the best label's probability best tells whether it is right.

    As Platt does, it counts one more wrong row and one more right, so a few right rows do not make it certain.
    """
    right = ((scores.argmax(dim=1) == truth) * len(truth) + 1.0) / (len(truth) + 2)
    below = scores - scores.amax(dim=1, keepdim=True)
    factors = torch.logspace(-1, 2, 61) / below.mean().abs().clamp(min=1e-3)
    others = below.scatter(1, scores.argmax(dim=1, keepdim=True), -torch.inf)
    losses = [binary_cross_entropy_with_logits(-(factor * others).logsumexp(dim=1), right) for factor in factors]
    return float(factors[torch.stack(losses).nan_to_num(torch.inf).argmin()])


def fit_sigmoid(scores: Tensor, truth: Tensor) -> tuple[float, float]:
    """Platt's slope and shift, one pair for all labels. The slope is positive, so a higher score stays likelier."""
    scores, truth = scores.detach().flatten().cpu(), truth.flatten().cpu()
    positive, negative = truth.sum(), (1 - truth).sum()
    targets = torch.where(truth > 0, (positive + 1) / (positive + 2), 1 / (negative + 2))
    found = torch.tensor([1.5, -2.0], requires_grad=True)
    optimiser = torch.optim.LBFGS([found], max_iter=40, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        loss = binary_cross_entropy_with_logits((1 + found[0].exp()) * scores + found[1], targets)
        loss.backward()
        return loss

    if scores.isfinite().all():
        optimiser.step(objective)
    return 1 + float(found.detach()[0].exp()), float(found.detach()[1])


def best_threshold(probabilities: Tensor, truth: Tensor) -> float:
    """Micro-F1 is flat around its best, so this is the mean of the thresholds that come within half a point of it."""
    thresholds = torch.linspace(0.1, 0.7, 31)
    given = (probabilities >= threshold for threshold in thresholds.tolist())
    scores = torch.stack([2 * truth[own].sum() / (own.sum() + truth.sum()).clamp(min=1) for own in given]).cpu()
    return float(thresholds[scores >= scores.max() - 0.005].mean())
