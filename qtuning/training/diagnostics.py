"""Checks on a trained prompt, and what the run cost."""

import math
import resource
import sys
import time
from typing import Any

import torch

from qtuning.errors import TrainingError
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.protocols import Readout
from qtuning.tasks.kinds import prediction
from qtuning.training.loop import mean_loss
from qtuning.training.queue_use import Run

PROBE_EXAMPLES = 16
"""The final loss and the check for a collapse use the first examples of the sample, which have different labels."""
COLLAPSED = (
    "Training collapsed: rows with different labels get the same probabilities. "
    "Check that the texts tell the labels apart, or lower train.rate."
)


def final_loss(run: Run, readout: Readout, prompt: Prompt) -> float:
    loss = mean_loss(readout, prompt, run.sampler.sample.examples[:PROBE_EXAMPLES], run.settings.train.batch_size)
    if not math.isfinite(loss):
        raise TrainingError(
            f"{run.task.name}: the trained prompt gives a loss of {loss}. Try again with a lower train.rate."
        )
    return loss


def has_collapsed(run: Run, readout: Readout, prompt: Prompt) -> bool:
    """Whether examples with different labels get the same answer, with nearly the same probabilities.

    Flat probabilities alone are no collapse: calibration gives those to a hard task, whose answers still differ.
    """
    if not readout.labels or len(set(map(repr, run.sampler.truths(PROBE_EXAMPLES)))) < 2:
        return False
    prepared, probe = run.backbone.prepare(prompt), run.sampler.sample.examples[:PROBE_EXAMPLES]
    answers = run.backbone.answer([(readout, prepared, example) for example in probe])
    if "probabilities" not in answers[0]:
        return False
    probabilities = torch.tensor([list(answer["probabilities"].values()) for answer in answers])
    # Relative to 1 / labels, or to a rare label's own probability, which its prior keeps small whatever the text.
    units = probabilities.mean(dim=0).clamp(min=1e-9, max=1 / len(readout.labels))
    spread = float(((probabilities.amax(dim=0) - probabilities.amin(dim=0)) / units).max())
    # Where all probabilities tie, rounding errors alone make the answers differ.
    return spread < (0.05 if len({repr(prediction(answer)) for answer in answers}) == 1 else 0.005)


class Meter:
    """Measures one run's time and peak memory."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.started = device, time.perf_counter()
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def read(self) -> dict[str, Any]:
        """Fields of the training report. On the CPU, the peak is the most that the process has ever held."""
        if self.device.type == "cuda":
            name, peak = torch.cuda.get_device_name(self.device), torch.cuda.max_memory_allocated(self.device)
        else:
            unit = 1 if sys.platform == "darwin" else 1024
            name, peak = self.device.type, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        seconds = time.perf_counter() - self.started
        return {"device": name, "threads": torch.get_num_threads(), "peak_memory_bytes": peak, "seconds": seconds}
