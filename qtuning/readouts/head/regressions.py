"""The heads of recipe 1: a ridge regression for few labels, and a logistic one for many."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, normalize, one_hot

from qtuning.readouts.head.discriminant import Rows
from qtuning.settings.recipes import HeadRules


def fit_head(rows: Rows, classes: int, rules: HeadRules) -> tuple[Tensor, Tensor]:
    """Returns the weight and the bias."""
    words = rows.words
    features, truth = torch.cat([rows.features, words]), torch.cat([rows.truth, torch.arange(len(words))])
    counts = torch.tensor([1.0] * len(rows.truth) + [rules.label_words_weight] * len(words))
    if classes > rules.few_labels:  # A softmax over n labels has a slope of 1/n, so this C is the same penalty.
        return fit_logistic(features, truth, counts, classes, classes / rules.penalty, rules.logistic_iterations)
    axes = rules.label_axes_length * normalize(words - words.mean(dim=0), dim=1)
    weight, bias = fit_ridge(features, truth, counts, classes, rules.penalty, axes)
    sharpness = rules.sharpness_for(classes)
    return sharpness * weight, sharpness * bias


def fit_ridge(
    features: Tensor, truth: Tensor, counts: Tensor, classes: int, penalty: float, axes: Tensor
) -> tuple[Tensor, Tensor]:
    """Ridge regression on one-hot targets.

    The features' products with `axes` [any, width] are further features, so weight along those costs less.
    """
    mean, targets = features.mean(dim=0), one_hot(truth, classes).float()
    centred, shares = features - mean, targets.mean(dim=0)
    stretched = centred + centred @ axes.T @ axes
    kernel = stretched @ centred.T + 1 + torch.diag(penalty / counts)  # The 1 is the bias.
    duals = torch.linalg.solve_ex(kernel, targets - shares).result
    weight = duals.T @ stretched
    return weight, shares + duals.sum(dim=0) - weight @ mean


def fit_logistic(
    features: Tensor, truth: Tensor, counts: Tensor, classes: int, inverse_penalty: float, iterations: int
) -> tuple[Tensor, Tensor]:
    """Minimises sum(counts * cross-entropy) + |weight|^2 / (2 C) by L-BFGS."""
    mean = features.mean(dim=0)
    centred = features - mean  # The same optimum, reached in far fewer iterations.
    weight = torch.zeros(classes, features.shape[1], requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=iterations, history_size=10, tolerance_grad=1e-5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        errors = cross_entropy(linear(centred, weight, bias), truth, reduction="none")
        loss = (errors @ counts + weight.square().sum() / (2 * inverse_penalty)) / counts.sum()
        loss.backward()
        return loss

    if features.isfinite().all():
        optimiser.step(objective)
    return weight.detach(), (bias - weight @ mean).detach()
