"""Which of several prompts a new task should start from."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from qtuning.errors import TrainingError
from qtuning.learning.device import batches_of, in_parts
from qtuning.learning.prompt import Prompt
from qtuning.learning.prompt_queue import Entry
from qtuning.learning.protocols import Example, Readout
from qtuning.settings.recipes import StartRules

SOFTENINGS = (1.0, 0.7, 0.5, 0.3, 0.15)


@torch.no_grad()
def start_losses(readout: Readout, prompt: Prompt, examples: Sequence[Example], batch_size: int) -> Tensor:
    """The loss of each example, at the temperature that suits the prompt best.

    A trained prompt is too sure of itself on another task. Its plain loss is then above that of a prompt which knows
    nothing, even where it ranks the answers far better, and a few updates mend the sureness.
    """
    rows = []
    for _, (logits, truth, sizes) in in_parts(partial(readout.choices, prompt), batches_of(examples, batch_size)):
        decisions = torch.stack([cross_entropy(logits * by, truth, reduction="none") for by in SOFTENINGS]).cpu()
        rows += [row.sum(dim=1) for row in decisions.split(sizes, dim=1)]
    losses = torch.stack(rows, dim=1)
    if not losses.isfinite().all():
        raise TrainingError("A prompt of the queue gives this task no finite loss. Set prompt.warm_start=false for it.")
    return losses[losses.mean(dim=1).argmin()]


def nearest_line(entries: Sequence[Entry], key: Tensor, task: str) -> Entry:
    """The task's own last prompt, or else the most trained one that descends from the task with the nearest key."""
    if own := [entry for entry in entries if entry.lineage[0] == task]:
        return own[-1]
    nearest = max(entries, key=lambda entry: -1.0 if entry.key is None else float(entry.key @ key))
    line = [entry for entry in entries if nearest.lineage[0] in entry.lineage]
    return max(reversed(line), key=lambda entry: len(entry.lineage))


def choose(losses: Tensor, generations: Sequence[int], rules: StartRules) -> int:
    """Of the candidates that are about as good as the best, the one that most tasks have trained, and of those the
    last. `losses` is [candidates, examples], the origin first.

    A few rows cannot rank like prompts, and the lowest loss alone often throws away what the later ones learned.
    """
    excess = losses - losses[losses.mean(dim=1).argmin()]
    doubt = rules.trial_errors * excess.std(dim=1, correction=0) / math.sqrt(max(excess.shape[1] - 1, 1))
    slack = doubt.clamp(min=rules.trial_slack * excess[0].mean())
    close = (excess.mean(dim=1) <= slack).nonzero().flatten().tolist()
    return max(close, key=lambda place: (generations[place], place))
