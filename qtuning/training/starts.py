"""Which prompt of the queue a new task starts from: by its key on an encoder, and by its loss on a generative model."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from qtuning.errors import TrainingError
from qtuning.models.device import batches_of, in_parts
from qtuning.prompts.prompt import Prompt
from qtuning.prompts.start_queue import Entry
from qtuning.readouts.protocols import Example, Learner

TRIAL_SHARE, TRIAL_BOUNDS = 0.4, (4, 32)
"""All candidates together read this share of the examples that the updates read, and each within these bounds."""
INVERSE_TEMPERATURES = (1.0, 0.7, 0.5, 0.3, 0.15)
STANDARD_ERRORS, LEAD_SHARE = 2.0, 0.5
"""A loss ties with the lowest within this many standard errors, or this share of the lowest's lead over the origin."""


def nearest_entry(entries: Sequence[Entry], key: Tensor, task: str) -> Entry | None:
    """The task's own last prompt, or else the most trained descendant of the task with the nearest key.

    There is none if no entry's key is known.
    """
    if own := [entry for entry in entries if entry.lineage[0] == task]:
        return own[-1]
    known = {entry: cosine for entry in entries if (cosine := entry.similarity(key)) is not None}
    if not known:
        return None
    nearest = max(known, key=known.__getitem__).lineage[0]
    return max((entry for entry in reversed(entries) if nearest in entry.lineage), key=lambda entry: len(entry.lineage))


def trial_size(examples_read: int, candidates: int) -> int:
    """How many examples each candidate is scored on."""
    fewest, most = TRIAL_BOUNDS
    return min(most, max(fewest, int(TRIAL_SHARE * examples_read / candidates)))


@torch.no_grad()
def trial_losses(learner: Learner, prompt: Prompt, examples: Sequence[Example], batch_size: int) -> Tensor:
    """The loss of each example, at the temperature that suits the prompt best.

    A trained prompt is overconfident on another task. Its plain loss is then above that of an untrained one, even where
    it ranks the answers far better, and a few updates would mend the overconfidence.
    """
    found = []
    for _, (logits, truth, sizes) in in_parts(partial(learner.decisions, prompt), batches_of(examples, batch_size)):
        each = torch.stack([cross_entropy(logits * by, truth, reduction="none") for by in INVERSE_TEMPERATURES]).cpu()
        found += [own.sum(dim=1) for own in each.split(sizes, dim=1)]
    losses = torch.stack(found, dim=1)
    if not losses.isfinite().all():
        raise TrainingError("A prompt of the queue gives this task no finite loss. Set prompt.warm_start=false for it.")
    return losses[losses.mean(dim=1).argmin()]


def choose(losses: Tensor, generations: Sequence[int]) -> int:
    """Of the candidates that tie with the best, the index of the one that most tasks have trained, and then the newest.

    `losses` is [candidates, examples], with the origin first. A few examples cannot rank similar prompts, and taking
    the lowest loss alone often throws away what the later ones learned.
    """
    excess = losses - losses[losses.mean(dim=1).argmin()]
    errors = STANDARD_ERRORS * excess.std(dim=1, correction=0) / math.sqrt(max(excess.shape[1] - 1, 1))
    tied = (excess.mean(dim=1) <= errors.clamp(min=LEAD_SHARE * excess[0].mean())).nonzero().flatten().tolist()
    return max(tied, key=lambda index: (generations[index], index))
